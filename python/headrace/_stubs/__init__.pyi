"""Parts of `_native.pyi`."""
