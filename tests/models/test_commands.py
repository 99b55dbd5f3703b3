"""`tilewright generate`, `warm` and `bench model`, and what they say about bad input."""

import contextlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from small_configs import small_config, small_model
from tiny_models import MODELS, TOWER, save_with_tokenizer, tiny

from forking import in_forks
from pypto_gym import models
from tilewright import _core
from tilewright._cli import bundle, main

BYTES = {"vocab_size": 260, "max_position_embeddings": 200}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("模型 folder")
    save_with_tokenizer(tiny("qwen3", **BYTES), folder)
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(list(map(str, arguments))) == status
        return capsys.readouterr()

    verbosity = transformers.logging.get_verbosity()
    yield run
    transformers.logging.set_verbosity(verbosity)


def in_a_process(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def stock_answer(folder, text, count):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(text, return_tensors="pt").input_ids
    answer = transformers.AutoModelForCausalLM.from_pretrained(folder).generate(ids, max_new_tokens=count)
    return tokenizer.decode(answer[0, ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("prompt", ["你好", '{{ 1 + 1 }} $(id) "\n'])
def test_generate_applies_the_template_and_compares(command, saved, prompt):
    out, err = command("generate", saved, "--prompt", prompt, "--max-new-tokens", 12, "--compare", "--report")
    assert out == 2 * (stock_answer(saved, f"U:{prompt} A:", 12) + "\n")
    length = len(f"U:{prompt} A:".encode())
    for label in ("tilewright", "stock"):
        assert re.search(rf"{label}: first token in .*s, [\d.]+ tokens/s \({length} tokens in, 12 out\)", err)
    assert "the same tokens" in err and "DecoderStack" in err


def test_the_answer_stops_at_the_end_of_the_context(command, saved):
    err = command("generate", saved, "--prompt", "x" * 190, "--dtype", "bf16").err
    assert "room for only 5 new tokens" in err and "195 tokens in, 5 out" in err


def truncate(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def test_generate_quantises_as_it_loads_unless_it_compares(command, saved, monkeypatch):
    heads, patch = [], models.patch

    def noting(model, **options):
        heads.append(type(model.lm_head).__name__)
        return patch(model, **options)

    monkeypatch.setattr(models, "patch", noting)
    for more in ([], ["--compare"]):
        said = command(
            "generate", saved, "--prompt", "Hi", "--max-new-tokens", 3, "--weights", "int8", "--report", *more
        )
        assert "rounded to int8" in said.err
    assert heads == ["PackedLinear", "Linear"]


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: each.clone() for name, each in weights.items() if "0.mlp.up" not in name}, folder / "other")
    (folder / "other").replace(folder / "model.safetensors")


def configure(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


def remove(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


@pytest.mark.parametrize(
    ("damage", "arguments", "message"),
    [
        (shutil.rmtree, [], "there is no folder '.*model'"),
        (remove("config.json"), [], "has no config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), [], "config.json' is not a JSON object"),
        (lambda folder: (folder / "config.json").write_text("[]"), [], "config.json' is not a JSON object"),
        (truncate, [], "model.safetensors' is truncated or damaged"),
        (remove("model.safetensors"), [], "the weights of .* could not be loaded: .*no file named model.safetensors"),
        (drop_a_weight, [], "lacks 1 of the model's weights, such as model.layers.0.mlp.up_proj.weight"),
        (configure(intermediate_size=80), [], "do not have the shapes that its config gives"),
        (configure(model_type="bert"), [], "the architecture 'bert' is not a decoder that continues text"),
        (configure(model_type="novel"), [], "the architecture 'novel' of .* is unknown"),
        (remove("tokenizer.json", "tokenizer_config.json"), [], "has no tokenizer"),
        (None, ["--prompt", "x" * 195], "the prompt has 200 tokens, and the model's context holds 200"),
        (None, ["--prompt", "\udcff"], "not valid in the terminal's encoding"),
        (None, ["--image", "cat.png"], "takes no images"),
        (None, ["--device", "abacus"], "the device 'abacus' cannot be used"),
    ],
)
def test_bad_input_gets_one_line(command, folder, damage, arguments, message):
    if damage:
        damage(folder)
    out, err = command("generate", folder, "--prompt", "hello", *arguments, status=1)
    assert not out and re.fullmatch(f"tilewright: .*{message}.*\n", err), err


def test_remote_code_runs_only_when_asked(folder, tmp_path):
    mark = tmp_path / "ran"
    code = f"open({str(mark)!r}, 'w').close()\nimport transformers\n"
    (folder / "own.py").write_text(code + "class Own(transformers.PreTrainedConfig):\n    model_type = 'own'\n")
    configure(model_type="own", auto_map={"AutoConfig": "own.Own"})(folder)

    def generate(_):
        transformers.dynamic_module_utils.HF_MODULES_CACHE = str(tmp_path / "modules")
        for more, message in [([], "only with --trust-remote-code"), (["--trust-remote-code"], "is not a decoder")]:
            with contextlib.redirect_stderr(io.StringIO()) as said:
                assert main(["generate", str(folder), "--prompt", "hello", *more]) == 1
            assert mark.exists() == bool(more) and message in said.getvalue()

    in_forks(1, generate)  # The checkpoint's module stays imported.


@pytest.fixture
def seeing(tmp_path):
    text = MODELS["qwen3_vl"][1]["text_config"] | BYTES
    ids = {"image_token_id": 256, "video_token_id": 257, "vision_start_token_id": 258}
    save_with_tokenizer(tiny("qwen3_vl", text_config=text, **ids), tmp_path / "model")
    sizes = {"patch_size": TOWER["patch_size"], "size": {"shortest_edge": 64, "longest_edge": 1024}}
    settings = {"image_processor_type": "Qwen2VLImageProcessor", "processor_class": "Qwen3VLProcessor", **sizes}
    (tmp_path / "model/preprocessor_config.json").write_text(json.dumps(settings))
    return tmp_path / "model"


def test_an_image(command, seeing, tmp_path):
    Image.fromarray(torch.randint(256, (16, 24, 4), dtype=torch.uint8).numpy()).save(tmp_path / "图.png")
    arguments = ["generate", seeing, "--prompt", "?", "--max-new-tokens", 5, "--image"]
    err = command(*arguments, tmp_path / "图.png", "--compare").err
    assert "the same tokens" in err and f"{len('U:? A:') + 1 + 6} tokens in" in err
    assert "cannot be read as an image" in command(*arguments, seeing / "config.json", status=1).err


SERVER = """
import os, sys, warnings
import torch, tilewright, pypto_gym, transformers.modeling_utils, transformers.models.auto.modeling_auto
from tilewright import _core
from tilewright._cli import main

# A child makes the bundle, so the imports are shared, and this process has seen no kernel and no compiler.
if os.fork() == 0:
    torch.set_num_threads(1)  # PyTorch would wait for the threads that its parent had.
    os._exit(main(["warm", sys.argv[1], "-o", sys.argv[2], *sys.argv[4:]]))
assert os.wait()[1] == 0
os.environ |= {"TILEWRIGHT_CXX": "/no/compiler", "TILEWRIGHT_CACHE_DIR": sys.argv[3]}
warnings.simplefilter("error", tilewright.KernelWarning)
assert _core.compiler_command() is None and main(["cache", "add", sys.argv[2]]) == 0
model = pypto_gym.models.load(sys.argv[1])
is_recurrent = "linear_attention" in (getattr(model.config, "layer_types", None) or ())
pypto_gym.patch(model, kv_cache="int8" if sys.argv[4:] else None)
for batch, length, padding in [(1, 1, 0), (1, 100, 0), (3, 17, 0), (5, 9, 8), (1, 9, 2)]:
    ids, mask = torch.randint(200, (batch, length)), torch.ones(batch, length, dtype=torch.long)
    mask[-1, :padding] = 0
    sampling = {"do_sample": True, "top_p": 0.9}
    modes = [{}, {"num_beams": 2}, {"use_cache": False}, sampling, sampling | {"repetition_penalty": 1.2}]
    modes += [{"bad_words_ids": [[3]]}, {"prompt_lookup_num_tokens": 4} if batch == 1 and not is_recurrent else {}]
    for options in modes:
        model.generate(ids, attention_mask=mask, max_new_tokens=70 if length == 1 else 3, **options)
print(*_core.build_counts())
"""


def serve_from_a_bundle(folder, tmp_path, *options):
    done = in_a_process("-c", SERVER, folder, tmp_path / "b.zip", tmp_path / "server", *options)
    runs, hits = done.stdout.split()[-2:]
    assert int(runs) == 0 and int(hits) > 5


@pytest.mark.slow
def test_a_server_with_no_compiler_interprets_nothing(saved, tmp_path):
    serve_from_a_bundle(saved, tmp_path)


def saved_with_no_adapter(name, folder):
    config = small_config(name, vocab_size=260, eos_token_id=None)
    save_with_tokenizer(small_model(config, transformers.AutoModelForCausalLM), folder)
    return folder


@pytest.mark.parametrize("name", ["gpt2", *(pytest.param(each, marks=pytest.mark.slow) for each in ("bloom", "mamba"))])
def test_a_model_with_no_adapter_answers_and_chats(command, tmp_path, monkeypatch, name):
    folder = saved_with_no_adapter(name, tmp_path)
    expected = stock_answer(folder, "U:hi A:", 5)
    out, err = command("generate", folder, "--prompt", "hi", "--max-new-tokens", 5, "--report")
    assert out == expected + "\n" and "A full adapter would add" in err
    monkeypatch.setattr(sys, "stdin", io.StringIO("hi\nagain\n"))
    assert command("generate", folder, "--max-new-tokens", 5).out.count(expected) == 2
    assert (
        "Lossy"
        in command("generate", folder, "--prompt", "hi", "--max-new-tokens", 2, "--report", "--weights", "int8").err
    )


@pytest.mark.slow
def test_a_bundle_for_a_model_with_no_adapter(tmp_path):
    serve_from_a_bundle(saved_with_no_adapter("gpt2", tmp_path / "model"), tmp_path)


@pytest.mark.slow
def test_a_bundle_for_a_cache_of_bytes(saved, tmp_path):
    serve_from_a_bundle(saved, tmp_path, "--kv-cache", "int8")


def test_generate_with_a_cache_of_bytes(command, saved):
    given = "--prompt", "a", "--max-new-tokens", 3, "--kv-cache", "int8"
    assert "Lossy: the keys and values" in command("generate", saved, *given, "--report").err
    assert "takes no --kv-cache" in command("serve", saved, *given[4:], status=1).err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["phi3", "gemma4_text", "deepseek_v2", "qwen3_next"])
def test_bundles_of_other_architectures(name, tmp_path):
    tiny(name).save_pretrained(tmp_path / "model")
    serve_from_a_bundle(tmp_path / "model", tmp_path)


@pytest.mark.slow
def test_a_bundle_covers_images(seeing, tmp_path):
    serve_from_a_bundle(seeing, tmp_path)
    Image.new("RGB", (40, 16)).save(tmp_path / "image.png")
    bare = {"TILEWRIGHT_CXX": "/no/compiler", "TILEWRIGHT_CACHE_DIR": str(tmp_path / "server")}
    done = in_a_process(
        "-m", "tilewright", "generate", seeing, "--prompt", "a", "--image", tmp_path / "image.png", **bare
    )
    assert "interpreted" not in done.stderr


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files["bundle.json"])
    change(manifest, files)
    with zipfile.ZipFile(path, "w") as archive:
        for name, contents in (files | {"bundle.json": json.dumps(manifest)}).items():
            archive.writestr(name, contents)


def damage_the_last(manifest, files):
    name = manifest["kernels"][-1]
    files[name] = b"?" + files[name][1:]


def leave_the_folder(manifest, files):
    manifest["kernels"].append("../" + manifest["kernels"][0])
    files[manifest["kernels"][-1]] = files[manifest["kernels"][0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest, _: manifest.update(version=2), "a bundle of version 2"),
        (lambda manifest, _: manifest.update(library="0"), "another build of Tilewright"),
        (lambda manifest, _: manifest.update(isa="abacus"), "is for abacus, which this processor lacks"),
        (lambda manifest, _: manifest.pop("kernels"), "is damaged, or is not a bundle"),
        (damage_the_last, "fails its checksum"),
        (leave_the_folder, "fails its checksum"),
        (None, "is damaged, or is not a bundle"),
    ],
)
def test_a_bad_bundle_adds_nothing(command, saved, tmp_path, monkeypatch, change, message):
    command("generate", saved, "--prompt", "a", "--max-new-tokens", 1)
    path, few = tmp_path / "b.zip", sorted(_core.Cache().folder.glob("*.so"))[:2]
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    for kernel in few:
        shutil.copy(kernel, _core.Cache().folder)
    assert bundle.write(path, _core.Cache(), {}) == 2
    _core.Cache().trim(0)
    rewritten(path, change) if change else path.write_bytes(path.read_bytes()[:-50])
    assert message in command("cache", "add", path, status=1).err
    assert not list((tmp_path / "cache").rglob("*.so"))


@pytest.mark.slow
def test_bench_model(command, saved, tmp_path):
    out, err = command("bench", "model", saved, "--rounds", 7, "--json", tmp_path / "results.json")
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [row["name"].partition(": ")[2] for row in rows] == [
        *(f"{workload}, {phase}" for workload in ("128 tokens", "batch of 8") for phase in ("prefill", "decode")),
        "patch to first token, cold",
        "peak memory",
    ]
    assert len(rows[0]["samples"]["transformers"]) == 7 and "4096 tokens: left out" in err and "tokens/s" in out
