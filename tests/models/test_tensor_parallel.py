"""Two gloo ranks on loopback."""

import os
import socket

import pytest
import torch
from ranks import RANKS, torchrun
from tiny_models import MODELS, assert_close, left_padded, logits_in_chunks, save_with_tokenizer, tiny

import pypto_gym
from forking import in_forks
from pypto_gym.models import load

CHUNKS = [7, 1, 1, 3]
# Gemma's global layers have one head of keys here, which two ranks cannot share.
CHANGES = {"gemma4_text": {"num_global_key_value_heads": 2}}


def bytes_held(module):
    return sum(getattr(weight, "_local_tensor", weight).nbytes for weight in module.parameters())


@torch.no_grad()
def check_on_this_rank(folder):
    model, stock = load(folder, tensor_parallel=True), load(folder)
    report = pypto_gym.patch(model)
    torch.manual_seed(0)
    ids, mask = left_padded(12, 9)
    actual, expected = (logits_in_chunks(each, ids, CHUNKS, mask)[mask.bool()] for each in (model, stock))
    assert_close(actual, expected)
    assert not report.fallbacks and "DecoderStack" in report.replaced.values(), report
    assert bytes_held(model.get_decoder().layers) < 0.6 * bytes_held(stock.get_decoder().layers)
    (folder / f"rank {torch.distributed.get_rank()} is right").touch()


def run_rank(rank, port, folders):
    """In the environment that torchrun makes."""
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS), "GLOO_SOCKET_IFNAME": "lo"}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    for folder in folders:
        check_on_this_rank(folder)
    torch.distributed.destroy_process_group()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.world_size(RANKS)
@pytest.mark.parametrize(
    "names",
    [["qwen3", "qwen3_next"], pytest.param(sorted(MODELS.keys() - {"gemma4"}), marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_each_rank_holds_half_and_gets_the_stock_logits(tmp_path, names):
    for name in names:
        model = tiny(name, **CHANGES.get(name, {}))
        model.save_pretrained(tmp_path / name)
    in_forks(RANKS, run_rank, free_port(), [tmp_path / name for name in names])
    assert len(list(tmp_path.glob("*/rank * is right"))) == RANKS * len(names)


@pytest.mark.slow
@pytest.mark.world_size(RANKS)
def test_the_command(tmp_path):
    save_with_tokenizer(tiny("qwen3", vocab_size=260), tmp_path)
    done = torchrun("-m", "tilewright", "generate", tmp_path, "--prompt", "你好", "--max-new-tokens", "9", "--compare")
    assert done.stderr.count("the same tokens") == 1
