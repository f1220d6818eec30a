"""Images and feature maps."""
