"""The libraries that run models: transformers, TRL, llguidance, sentence-transformers, faiss. Private."""
