"""Text to audited token streams: sources, documents, splits, audit, tokenizers and batches."""
