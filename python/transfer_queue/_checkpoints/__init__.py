"""TransferQueue's checkpoint folder, around Headrace's checkpoint file."""
