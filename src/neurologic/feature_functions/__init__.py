"""Put knowledge in: functions that rewrite inputs, a CNN that uses them, and their gain."""
