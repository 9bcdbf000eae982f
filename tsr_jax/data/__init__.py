"""From a checked corpus to training batches: the store, the batch plan and augmentation."""
