"""Types of the column half of `hrrstream._native`."""

class Table:
    def __len__(self) -> int: ...
