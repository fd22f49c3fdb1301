"""Studies, their statistics, and the reports. It reads run folders, and trains nothing."""
