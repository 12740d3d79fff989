"""Any model's samples, in a user's file: reading, filtering and diagnosing them. Private."""
