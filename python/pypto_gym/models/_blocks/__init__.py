"""What stands in for the modules of a model. A block reads its module's weights where they lie."""
