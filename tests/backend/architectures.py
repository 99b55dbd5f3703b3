"""Small models of many families, from transformers and torchvision, with random weights."""

from functools import partial

import torch
import torchvision
import transformers
from torch import nn
from torchvision import models
from torchvision.models import convnext, efficientnet, mobilenetv3, segmentation
from torchvision.models.detection import retinanet

WORDS = 97
TEXT = {"vocab_size": WORDS, "hidden_size": 40, "num_hidden_layers": 2, "pad_token_id": 0, "bos_token_id": 1}
ENCODER = TEXT | {"num_attention_heads": 4, "intermediate_size": 52}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 12, "eos_token_id": 2}
WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
BOTH_SIDES = {"vocab_size": WORDS, "d_model": 40} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 52))
}


def randomised(model):
    """The usual first weights are so small, or zero, that a wrong attention or residual branch would not show."""
    with torch.no_grad():
        for name, weight in (*model.named_parameters(), *model.named_buffers()):
            if isinstance(weight, nn.Parameter) and weight.dim() > 1:
                weight.normal_(std=weight[0].numel() ** -0.5)
            elif name.endswith(("bias", "running_mean")) and weight.dim() == 1:
                weight.normal_(std=0.2)
            elif isinstance(weight, nn.Parameter) or name.endswith("running_var"):
                weight.uniform_(0.5, 1.2)
    return model.eval()


def of_transformers(auto_class, kind, **sizes):
    return randomised(getattr(transformers, auto_class).from_config(transformers.AutoConfig.for_model(kind, **sizes)))


def padded_text():
    mask = torch.ones(2, 11, dtype=torch.long)
    mask[1, :3] = 0
    return {"input_ids": torch.randint(3, WORDS, (2, 11)), "attention_mask": mask}


def images(side=40):
    return torch.randn(2, 3, side, side + 8)


def decoder(kind, **sizes):
    """A prompt, and then a step that uses its cache."""
    model = of_transformers("AutoModelForCausalLM", kind, **sizes)

    def run(input_ids, attention_mask):
        prompt = model(input_ids=input_ids[:, :-1], attention_mask=attention_mask[:, :-1], use_cache=True)
        step = model(input_ids=input_ids[:, -1:], attention_mask=attention_mask, cache=prompt.cache, use_cache=True)
        return prompt.logits[:, 3:], step.logits  # Those of the padding mean nothing.

    return run, padded_text()


def with_inputs(auto_class, kind, inputs, **sizes):
    model = of_transformers(auto_class, kind, **sizes)
    return lambda **given: [each for each in model(**given).values() if torch.is_tensor(each)], inputs()


def encoder(kind, **sizes):
    return with_inputs("AutoModelForMaskedLM", kind, padded_text, **sizes)


def translator(kind, **sizes):
    def inputs():
        return padded_text() | {"decoder_input_ids": torch.randint(3, WORDS, (2, 7))}

    return with_inputs("AutoModelForSeq2SeqLM", kind, inputs, **sizes)


def vision(make, side=40):
    model = randomised(make())
    return lambda x: model(x), {"x": images(side)}


def mobilenet():
    block = partial(mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1.0)
    blocks = [block(16, 3, 16, 16, True, "RE", 2), block(16, 5, 40, 16, True, "HS", 1)]
    return models.MobileNetV3(blocks, 24, num_classes=10)


def efficient_net():
    blocks = [efficientnet.FusedMBConvConfig(2, 3, 2, 8, 16, 1), efficientnet.MBConvConfig(4, 5, 1, 16, 16, 1)]
    return models.EfficientNet(blocks, 0.2, num_classes=10, last_channel=24)


def resnext():
    model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], groups=4, width_per_group=4)
    return nn.Sequential(model.conv1, model.bn1, model.relu, model.maxpool, model.layer1, model.layer2)


class Segmenter(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 8, 3, 4), segmentation.deeplabv3.DeepLabHead(8, 5, (2, 3))

    def forward(self, x):
        return nn.functional.interpolate(self.head(self.stem(x)), x.shape[-2:], mode="bilinear")


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, 8, 3, 4), nn.Conv2d(8, 12, 3, 2)])
        self.pyramid = torchvision.ops.FeaturePyramidNetwork([8, 12], 16)
        self.head = retinanet.RetinaNetHead(16, 3, 5, partial(nn.GroupNorm, 4))

    def forward(self, x):
        fine = self.stages[0](x)
        return self.head(list(self.pyramid({"fine": fine, "coarse": self.stages[1](fine)}).values()))


def clip():
    image = {key: ENCODER[key] for key in ("hidden_size", "num_hidden_layers", "num_attention_heads")}
    sizes = {"text_config": ENCODER | {"eos_token_id": 2}, "vision_config": image | {"image_size": 32, "patch_size": 8}}
    inputs = {"input_ids": padded_text()["input_ids"], "pixel_values": torch.randn(3, 3, 32, 32)}
    return with_inputs("AutoModel", "clip", inputs.copy, projection_dim=24, **sizes)


def wav2vec2():
    stem = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 4}
    inputs = {"input_values": torch.randn(2, 400)}
    return with_inputs("AutoModelForCTC", "wav2vec2", inputs.copy, **ENCODER, **stem, **positions)


def segformer():
    sizes = {"hidden_sizes": [16, 24], "num_attention_heads": [1, 2], "decoder_hidden_size": 16, "depths": [1, 1]}
    sizes |= {"num_encoder_blocks": 2, "sr_ratios": [2, 1], "patch_sizes": [7, 3], "strides": [4, 2]}
    inputs = {"pixel_values": images()}
    return with_inputs("AutoModelForSemanticSegmentation", "segformer", inputs.copy, mlp_ratios=[2, 2], **sizes)


def speech_to_text():
    inputs = {"input_features": torch.randn(2, 30, 10), "decoder_input_ids": torch.randint(3, WORDS, (2, 7))}
    sizes = {"conv_channels": 24, "input_feat_per_channel": 10}
    return with_inputs("AutoModelForSpeechSeq2Seq", "speech_to_text", inputs.copy, **BOTH_SIDES, **sizes)


ARCHITECTURES = {
    "Gemma 2": partial(decoder, "gemma2", **DECODER, **WINDOWS, attn_implementation="eager"),
    "Qwen3": partial(decoder, "qwen3", **DECODER),
    "Phi": partial(decoder, "phi", **ENCODER | {"hidden_size": 48}, eos_token_id=2),
    "BLOOM": partial(decoder, "bloom", vocab_size=WORDS, hidden_size=40, n_layer=2, n_head=4),
    "OPT": partial(decoder, "opt", **TEXT, num_attention_heads=4, ffn_dim=52, word_embed_proj_dim=24),
    "Mixtral": partial(decoder, "mixtral", **DECODER, num_local_experts=4),
    "Mamba": partial(decoder, "mamba", **TEXT, state_size=4, eos_token_id=2),
    "LFM2": partial(decoder, "lfm2", **ENCODER, num_key_value_heads=2, layer_types=["conv", "full_attention"]),
    "DeBERTa": partial(encoder, "deberta-v2", **ENCODER, relative_attention=True, pos_att_type=["c2p", "p2c"]),
    "RoBERTa": partial(encoder, "roberta", **ENCODER),
    "BART": partial(translator, "bart", **BOTH_SIDES),
    "Pegasus": partial(translator, "pegasus", **BOTH_SIDES),
    "CLIP": clip,
    "Wav2Vec2": wav2vec2,
    "Speech2Text": speech_to_text,
    "SegFormer": segformer,
    "Swin": partial(vision, partial(models.SwinTransformer, [4, 4], 16, [2, 1], [2, 4], [4, 4], num_classes=10)),
    "ConvNeXt": partial(
        vision, partial(models.ConvNeXt, [convnext.CNBlockConfig(12, 24, 1), convnext.CNBlockConfig(24, None, 1)])
    ),
    "MobileNetV3": partial(vision, mobilenet),
    "EfficientNet": partial(vision, efficient_net),
    "DenseNet": partial(vision, partial(models.DenseNet, 6, (2, 2), 8, 2, num_classes=10)),
    "ShuffleNet": partial(vision, partial(models.ShuffleNetV2, [2, 1, 1], [8, 12, 16, 20, 24], 10), 64),
    "ResNeXt": partial(vision, resnext),
    "DeepLabV3": partial(vision, Segmenter),
    "RetinaNet": partial(vision, Detector),
}
