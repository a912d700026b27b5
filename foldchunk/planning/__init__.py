"""Turn a job's sizes and a memory budget into a schedule, or say what would fit instead. This needs no device."""
