"""What the compile back end and the eager device share: tensors, storages and op schemas."""
