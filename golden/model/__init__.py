"""What a recording holds: its records, and the facts about dtypes and layouts that reading them takes."""
