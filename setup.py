from setuptools import find_packages, setup

# configs/ stays at the top of the checkout, as in mmdet, and ships inside the package.
setup(
    packages=[*find_packages(include=["mmuda*"]), "mmuda.configs"],
    package_dir={"mmuda.configs": "configs"},
    package_data={"mmuda.configs": ["**/*.py", "**/*.md"], "mmuda.report": ["*.html", "*.css"]},
)
