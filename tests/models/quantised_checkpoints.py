"""Writes a model as a quantised checkpoint, and gives its weights the values that the file stands for.

compressed-tensors does its own packing and unpacking. GPTQ and AWQ are packed here. For those,
`makers_samples.safetensors` also has matrices that AutoGPTQ and AutoAWQ packed and unpacked.
"""

import json
import re

import numpy as np
import safetensors.torch
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
MATRIX = re.compile(r"(_proj|_proj_with_mqa|\.w[123])\.weight$")


def to_words(codes, bits, order=None):
    """Along the last dim."""
    runs = codes.numpy().astype(np.uint32).reshape(len(codes), -1, 32 // bits)
    shifted = (runs[..., order] if order else runs) << np.arange(0, 32, bits, dtype=np.uint32)
    return torch.from_numpy(np.ascontiguousarray(np.bitwise_or.reduce(shifted, -1)).view(np.int32))


def round_groups(weight, bits, groups, is_symmetric):
    """Codes, scales, zero points and the values that they make."""
    top, parts = 2**bits - 1, [weight[:, groups == group].float() for group in range(int(groups.max()) + 1)]
    low, high = (torch.stack([end(part, 1) for part in parts], 1) for end in (torch.amin, torch.amax))
    low, high = low.clamp(max=0), high.clamp(min=0)
    scale = ((2 * high.maximum(-low) if is_symmetric else high - low) / top).half()
    zeros = torch.full_like(low, 2 ** (bits - 1)) if is_symmetric else (-low / scale).round().clamp(0, top)
    codes = (weight / scale[:, groups] + zeros[:, groups]).round().clamp(0, top)
    return codes.int(), scale, zeros.int(), (codes - zeros[:, groups]) * scale[:, groups]


def gptq_tensors(codes, scale, zeros, groups, bits, version="gptq"):
    qzeros = to_words((zeros.T - int(version == "gptq")) % 2**bits, bits)
    return {"qweight": to_words(codes, bits).T, "qzeros": qzeros, "scales": scale.T, "g_idx": groups.int()}


def awq_tensors(codes, scale, zeros):
    return {"qweight": to_words(codes.T, 4, AWQ_ORDER), "qzeros": to_words(zeros.T, 4, AWQ_ORDER), "scales": scale.T}


def gptq(bits=4, group_size=32, sym=True, desc_act=False, checkpoint_format="gptq"):
    def encode(weight):
        columns = torch.randperm(weight.shape[1]) if desc_act else torch.arange(weight.shape[1])
        groups = columns // (group_size if group_size > 0 else len(columns))
        *parts, values = round_groups(weight, bits, groups, sym)
        return gptq_tensors(*parts, groups, bits, checkpoint_format), values

    settings = {"bits": bits, "group_size": group_size, "sym": sym, "desc_act": desc_act}
    return {"quant_method": "gptq", "checkpoint_format": checkpoint_format, **settings}, encode


def awq(group_size=32):
    def encode(weight):
        *parts, values = round_groups(weight, 4, torch.arange(weight.shape[1]) // group_size, False)
        return awq_tensors(*parts), values

    return {"quant_method": "awq", "version": "GEMM", "bits": 4, "group_size": group_size, "zero_point": True}, encode


def block_maxima(weight, height, width):
    padded = torch.nn.functional.pad(weight.abs(), (0, -weight.shape[1] % width, 0, -len(weight) % height))
    return padded.unflatten(0, (-1, height)).unflatten(2, (-1, width)).amax((1, 3))


def fp8(block=None, is_per_row=False):
    def encode(weight):
        height, width = block or (1 if is_per_row else len(weight), weight.shape[1])
        scale = block_maxima(weight, height, width) / 448
        spread = torch.kron(scale, torch.ones(height, width))[: len(weight), : weight.shape[1]]
        codes = (weight / spread).to(torch.float8_e4m3fn)
        scales = {"weight_scale_inv": scale} if block else {"weight_scale": scale if is_per_row else scale[0, 0]}
        return {"weight": codes, "input_scale": torch.ones(()), **scales}, codes.float() * spread

    return {"quant_method": "fp8", "activation_scheme": "static", "weight_block_size": block}, encode


def compressed(format, **arguments):
    args = QuantizationArgs(**arguments)
    scheme, compressor = (
        QuantizationScheme(targets=["Linear"], weights=args),
        BaseCompressor.get_value_from_registry(format),
    )

    def encode(weight):
        rows, columns = weight.shape
        block = args.block_structure or (rows if args.strategy == "tensor" else 1, args.group_size or columns)
        scale = block_maxima(weight, *block) / (448 if args.type == "float" else 2 ** (args.num_bits - 1))
        scale = scale.view(1) if args.strategy == "tensor" else scale
        state = {"weight": weight, "weight_scale": scale}
        if not args.symmetric:
            state["weight_zero_point"] = torch.randint(-2, 3, scale.shape, dtype=torch.int8)
        tensors = compressor.compress(state, scheme)
        return tensors, compressor.decompress(tensors, scheme)["weight"]

    groups = {"group_0": json.loads(scheme.model_dump_json())}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}, encode


def write(folder, tensors, shards=1):
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    for old in folder.glob("model*.safetensors*"):
        old.unlink()
    if shards == 1:
        safetensors.torch.save_file(tensors, folder / "model.safetensors")
        return
    places = {name: f"model-{number % shards}.safetensors" for number, name in enumerate(tensors)}
    for file in set(places.values()):
        safetensors.torch.save_file({name: tensors[name] for name in tensors if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))


def announce(folder, settings):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}, indent=2))


def save_quantised(model, folder, layout, shards=1, matrices=MATRIX):
    """Returns the file's tensors, and the model in floats that they stand for."""
    settings, encode = layout
    model.save_pretrained(folder)
    floats, tensors = safetensors.torch.load((folder / "model.safetensors").read_bytes()), {}
    for name, weight in sorted(floats.items()):
        if matrices.search(name):
            parts, floats[name] = encode(weight)
            tensors |= {name.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
        else:
            tensors[name] = weight
    expected = type(model).from_pretrained(None, config=model.config, state_dict=floats)
    write(folder, tensors, shards)
    announce(folder, settings)
    return tensors, expected
