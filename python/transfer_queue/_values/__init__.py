"""TransferQueue's rules for values: what is stored for a batch or a tag, and what comes back."""
