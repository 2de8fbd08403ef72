"""What follows a fit: prediction, log likelihoods and summaries, beside PyMC."""
