import pytest
import torch
from operator_checks import (
    assert_gradients,
    assert_near,
    assert_refused,
    entry_of,
    modeling,
    no_recording,
    randomised,
    replaced,
)

from pypto_gym._checking import check
from pypto_gym.ops._plain import inputs
from pypto_gym.ops.rope import interleave_rope, mrope, rms_norm_rope, rope

# For each, the dim of each argument that counts tokens.
LENGTH_DIMS = {
    "rms_norm_rope": (0, None, 0, 0),
    "mrope": (2, 2, 2, 2),
    "rope": (0, 0, 0, 0),
    "InterleaveRope": (2, 2, 2),
}


@pytest.mark.model("qwen3_1_7b")
def test_rms_norm_rope_is_qwen3s():
    qwen3 = modeling("qwen3")
    x, _, cos, sin = entry_of("rope", "rms_norm_rope").example()
    norm = randomised(qwen3.Qwen3RMSNorm(44)).bfloat16()
    normed = norm(x.double())
    assert_near(rms_norm_rope(x, norm.weight, cos, sin), qwen3.apply_rotary_pos_emb(normed, normed, cos, sin)[0])


@pytest.mark.model("gutenocr_3b", "spatial_ssrl_3b")
def test_mrope_merges_three_different_positions_as_the_model_does():
    model = modeling("qwen2_5_vl")
    parameters = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    config = model.Qwen2_5_VLTextConfig(hidden_size=384, num_attention_heads=3, rope_parameters=parameters)
    embedding = model.Qwen2_5_VLRotaryEmbedding(config)
    q, k, _, _ = entry_of("rope", "mrope").example()
    positions = torch.randint(500, (3, 2, 19))
    merged = embedding(q, positions)
    apart = [torch.stack(each) for each in zip(*(embedding(q, row.expand(3, -1, -1)) for row in positions))]
    expected = model.apply_rotary_pos_emb(q.double(), k.double(), *merged)
    for results in (mrope(q, k, *apart), mrope(q, k, *merged), rope(q, k, *apart)):
        for ours, theirs in zip(results, expected, strict=True):
            assert_near(ours, theirs)


@pytest.mark.model("spatial_ssrl_3b")
def test_vision_rope_is_the_models():
    arguments = entry_of("rope", "rope").example()
    for ours, theirs in zip(rope(*arguments), modeling("qwen2_5_vl").apply_rotary_pos_emb_vision(*arguments)):
        assert_near(ours, theirs)


@pytest.mark.model("experimental/vector")
@pytest.mark.parametrize("rows", [19, 1])
def test_interleave_rope_with_true_tables_is_the_split_layout(rows):
    x = inputs.normal(2, 3, 19, 44)
    cos, sin = inputs.rotary_tables(2, rows, width=44)
    expected, _ = modeling("deepseek_v32").apply_rotary_pos_emb_interleave(x.double(), x.double(), cos, sin)
    paired = [table[:, None, :, :22].repeat_interleave(2, -1) for table in (cos, sin)]
    assert_near(interleave_rope(x, *paired), expected)


@pytest.mark.parametrize(
    ("name", "wrt"), [("rms_norm_rope", [0, 1]), ("mrope", [0]), ("rope", [0, 2, 3]), ("InterleaveRope", [0])]
)
def test_gradients_are_autograds(name, wrt):
    entry = entry_of("rope", name)
    # Tables whose halves differ would show a backward that merely negates the sine.
    *data, cos, sin = entry.example()
    assert_gradients(entry.op, entry.reference, (*data, torch.randn_like(cos), torch.randn_like(sin)), wrt)


@pytest.mark.parametrize("name", LENGTH_DIMS)
def test_any_length_only_launches(name):
    entry = entry_of("rope", name)
    example = entry.example()
    entry.op(*example)
    with no_recording():
        for length in (0, 1, 2, 8, 63, 65, 300):
            rows = torch.randint(19, [length])
            check(
                entry,
                tuple(x if dim is None else x.index_select(dim, rows) for x, dim in zip(example, LENGTH_DIMS[name])),
            )


def test_bad_arguments_are_refused():
    q, k, cos, sin = arguments = entry_of("rope", "mrope").example()
    assert_refused(mrope, (*arguments, [16, 24, 23]), "add up to half")
    assert_refused(mrope, replaced(arguments, 1, k[:, :, :5]), "'cos' must be")
    assert_refused(mrope, replaced(arguments, 0, q.int()), "'q' must be torch.bfloat16")
