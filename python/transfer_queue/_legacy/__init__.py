"""The interface of TransferQueue 0.1.4, as a layer over the current one."""
