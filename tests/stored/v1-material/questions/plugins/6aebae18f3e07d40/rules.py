import diagevo


def no_hats(question, tally):
    return "about_hats" if "hats" in question else diagevo.confidence_filter(question, tally)
