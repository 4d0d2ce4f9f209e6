"""The datasets that recipes use, each a short subclass of `TabularDataModule`."""
