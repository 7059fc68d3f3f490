"""The stages that train a model. They run on the driver and direct the workers."""
