"""From a job's sizes and a memory budget to a schedule, or to what would fit instead. Needs no device."""
