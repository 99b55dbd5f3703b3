"""The sample GGUF files, and changed copies of them."""

from pathlib import Path

import gguf
import numpy as np

SAMPLES = Path(__file__).parent / "gguf_samples"


def rewritten(source, path, fields=None, tensors=None):
    """None removes a field or a tensor. A tensor is an array of floats, or a pair of bytes and their type."""
    reader = gguf.GGUFReader(source)
    kept = {name: field.contents() for name, field in reader.fields.items() if not name.startswith("GGUF.")}
    fields = kept | (fields or {})
    writer = gguf.GGUFWriter(path, fields.pop("general.architecture"))
    for name, value in fields.items():
        if value is not None:
            is_count = type(value) is int and value >= 0
            writer.add_key_value(
                name, value, gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            )
    for name, value in (
        {each.name: (each.data, each.tensor_type) for each in reader.tensors} | (tensors or {})
    ).items():
        if value is not None:
            data, kind = value if isinstance(value, tuple) else (value, None)
            writer.add_tensor(name, np.asarray(data), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def widened(source, path, kind=gguf.GGMLQuantizationType.F32):
    """With its matrices in a type of floats."""
    matrices = [each for each in gguf.GGUFReader(source).tensors if len(each.shape) > 1]
    values = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in matrices}
    return rewritten(source, path, tensors={name: (gguf.quantize(each, kind), kind) for name, each in values.items()})
