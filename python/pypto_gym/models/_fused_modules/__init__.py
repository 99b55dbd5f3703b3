"""What replaces the modules of a model. A fused module reads its module's weights where they lie."""
