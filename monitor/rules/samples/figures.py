"""Adds up what one sample says of a job's several GPUs."""

from monitor.model.samples import Sample


def busy_gpus(sample: Sample) -> float | None:
    """Returns how many GPUs the job kept busy, or None if that is known of none."""
    known = [gpu.busy for gpu in sample.gpus if gpu.busy is not None]
    return round(sum(known), 3) if known else None


def gpu_memory_bytes(sample: Sample) -> int | None:
    """Returns the memory in use on all of the job's GPUs, or None if that is known of none."""
    known = [gpu.memory_bytes for gpu in sample.gpus if gpu.memory_bytes is not None]
    return sum(known) if known else None
