from h3.bench.full_files import TURBO, write_model, write_turbo
from h3.checkpoint.model_configs import find_model
from tests.support.clips import open_model, short


def test_the_benchmarks_folder_runs_through_the_loader_with_its_lora(tmp_path):
    demo = find_model("demo")
    write_turbo(write_model(tmp_path, demo) / "loras", demo.dit("transformer"))
    clip = short(open_model(tmp_path, preset="turbo4"), steps=1)
    assert clip.record.settings["turbo"] == TURBO
    assert clip.frames.std() > 1
