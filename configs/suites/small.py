# Every method on the small domains of docs/small-domains.md, for a CPU. Give --data-root.
detector = "tiny"
seeds = [0, 1, 2]

_vehicles = ["vehicle=vehicle,car,bus,truck"]
_dawn = dict(target="dawn/train", val="dawn", oracle="dawn")
_defaults = ["wasserstein", "auto"]
pairs = {
    "dhaka-fog": dict(
        source="dhaka",
        target="dhaka_fog/train",
        val="dhaka_fog",
        oracle="dhaka_fog",
        classes=_vehicles,
    ),
    "carla-dawn": dict(_dawn, source="carla", classes=_vehicles),
    "dhaka-dawn": dict(
        _dawn, source="dhaka", classes=_vehicles, methods=[*_defaults, "mean-teacher"]
    ),
    # These check that adaptation does no harm: to rare classes, and with a small gap or none.
    "dhaka-dawn-3-classes": dict(_dawn, source="dhaka", methods=_defaults),
    "pbc-raabin": dict(
        source="pbc", target="raabin/train", val="raabin", oracle="raabin", methods=_defaults
    ),
    "dhaka-dhaka": dict(
        source="dhaka",
        target="dhaka/train",
        val="dhaka",
        oracle="dhaka",
        classes=_vehicles,
        methods=_defaults,
    ),
}
methods = {
    "wasserstein": dict(audit_guard=True),
    "dss": dict(),
    "bdc": dict(seeds=[0]),
    "da-faster": dict(seeds=[0]),
    "swda": dict(seeds=[0]),
    "htcn": dict(seeds=[0]),
    "scda": dict(seeds=[0]),
    "divmatch": dict(seeds=[0]),
    "progressive": dict(seeds=[0]),
    "mean-teacher": dict(audit_guard=True),
    "auto": dict(audit_guard=True),
}
