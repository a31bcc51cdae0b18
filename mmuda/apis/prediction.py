"""`mmuda predict`: run an exported detector on images, one at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from mmuda.datasets.discovery.tree import IMAGE_SUFFIXES
from mmuda.datasets.images.folder import find_images
from mmuda.datasets.loading import build_pipeline
from mmuda.errors import UserError, report_problems
from mmuda.files import StrPath
from mmuda.inference.exported import ExportedDetector
from mmuda.inference.outputs import Detection, check_outputs, open_outputs
from mmuda.inference.predictor import as_rows

REVIEW_SCORE = 0.3  # The default threshold for boxes that a person will look at or correct.


def predict(
    model: StrPath,
    images: StrPath,
    out: StrPath | None = None,
    *,
    min_score: float | None = None,
    draw: StrPath | None = None,
    format: str = "list",
    amp: bool = False,
    device: str | None = None,
) -> list[Detection]:
    """Detect objects in images, and return a `{file_name, category, bbox, score}` for each object.

    `stream_predictions` describes the arguments.
    """
    stream = stream_predictions(
        model, images, out, min_score=min_score, draw=draw, format=format, amp=amp, device=device
    )
    return [detection for _, detections in stream for detection in detections]


def stream_predictions(
    model: StrPath,
    images: StrPath,
    out: StrPath | None = None,
    *,
    min_score: float | None = None,
    draw: StrPath | None = None,
    format: str = "list",
    amp: bool = False,
    device: str | None = None,
) -> Iterator[tuple[str, list[Detection]]]:
    """Yield each image's name and detections, keeping none of them in memory.

    Args:
        model: The folder of a run or an export.
        images: A folder of images, or one image.
        out: Where to save the detections. It is complete only once the stream ends.
        min_score: The default is the detector's own threshold for a list, and otherwise 0.3.
        draw: A folder for pictures of the detections.
        format: "list", or "coco" or "yolo" for a model-labelled data set.
        amp: Whether to use bf16 on hardware that has it.
    """
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError(f"--min-score {min_score} is out of range. Give a number from 0 to 1.")
    review_score = REVIEW_SCORE if min_score is None else min_score
    threshold = (min_score or 0) if format == "list" else review_score
    images = Path(images)
    single = images.is_file() and images.suffix.lower() in IMAGE_SUFFIXES
    root, problems, notes = images.parent if single else images, list[str](), list[str]()
    paths = [str(images)] if single else find_images(images, problems, notes)
    total = len(paths)
    out, draw = (None if path is None else Path(path) for path in (out, draw))
    check_outputs(images, out, draw, format)
    detector = ExportedDetector(model, amp=amp, device=device)
    report_problems(problems, notes)

    # For an unreadable image, the pipeline prints a warning and returns None.
    load, done = build_pipeline(detector.spec.exact_pipeline), 0
    loaded = (load(dict(img_path=path, img_id=at, instances=[])) for at, path in enumerate(paths))
    with ExitStack() as stack:
        outputs = open_outputs(stack, detector.classes, root, out, draw, format, review_score)
        for sample, instances in detector.detect(filter(None, loaded), total):
            name = Path(sample.img_path).relative_to(root)
            rows = as_rows(instances[instances.scores >= threshold]).tolist()
            detections = [
                dict(
                    file_name=name.as_posix(),
                    category=detector.classes[int(label)],
                    bbox=[round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)],
                    score=score,
                )
                for x1, y1, x2, y2, score, label in rows
            ]
            for output in outputs:
                output(name, detections)
            done += 1
            yield name.as_posix(), detections
        if not done:
            raise UserError(f"No image in {images} can be read. Copy them again.")
    if done < total:
        report_problems([f"{total - done} of {total} images"])
