"""An OpenAI-compatible server for one model, made of parts of transformers' own. docs/serving.md is the guide."""
