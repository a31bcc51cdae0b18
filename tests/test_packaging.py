import subprocess
import sys
import tarfile
import zipfile

from helpers import ROOT

from mmuda.apis import fetch, fetching


def test_the_sdist_and_the_wheel_built_from_it_hold_the_configs_and_the_report(tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    configs = {str(path.relative_to(ROOT)) for path in ROOT.glob("configs/**/*.py")}
    own = {
        str(path.relative_to(ROOT)) for path in ROOT.glob("mmuda/**/*.*") if path.suffix != ".pyc"
    }
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        assert configs <= {name.partition("/")[2] for name in sdist.getnames()}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert own | {f"mmuda/{name}" for name in configs} <= set(wheel.namelist())


def test_an_opencv_that_cannot_load_is_named_with_the_fix(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: not found', name='cv2')")
    command = [sys.executable, "-m", "mmuda", "eval", "model", "data"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install --no-deps opencv-python-headless" in done.stderr


def test_fetch_gets_every_weight_of_the_recipe(monkeypatch):
    fetched = []
    monkeypatch.setattr(fetching, "read_checkpoint", fetched.append)
    assert fetch(detector="tiny") == fetched
    assert fetched == ["hf://facebook/dinov2-small", "hf://timm/resnet18.tv_in1k"]
