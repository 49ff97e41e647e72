"""Result records, their store, and every view of them: statistics, tables, pictures and W&B."""
