"""What people are told: conditions in the stored state, their episodes, and the messages."""
