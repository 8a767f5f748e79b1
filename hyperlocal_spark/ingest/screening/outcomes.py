"""What became of a log row. The funnel counts each row under exactly one outcome, named in lower case."""

from enum import IntEnum


class Outcome(IntEnum):
    """A row that breaks several rules takes the first of them in this order."""

    USED = 0

    # The row's day is not known.
    TOO_LONG = 1
    MALFORMED = 2
    NO_TIME = 3

    # The row belongs to another day, whatever else is true of it.
    OTHER_DAY = 4
    BEFORE_MIDNIGHT = 5  # Within the margin before the day, and would otherwise be used.

    SSP_NOT_ALLOWED = 6
    TEST = 7

    OPT_OUT_LMT = 8
    OPT_OUT_DNT = 9
    OPT_OUT_COPPA = 10
    OPT_OUT_GDPR = 11
    OPT_OUT_GPC = 12
    OPT_OUT_ATTS = 13
    OPT_OUT_PRIVACY_TREATMENTS = 14
    OPT_OUT_ZERO_ID = 15
    OPT_OUT_US_PRIVACY = 16
    UNREADABLE_US_PRIVACY = 17
    UNREADABLE_CONSENT = 18  # What should hold consent values is in a shape that cannot be opened.
    NO_CONSENT_SIGNAL = 19

    OUTSIDE_US = 20

    # Decided after screening, once for each distinct GPP string and address.
    OPT_OUT_GPP = 21
    UNREADABLE_GPP = 22
    NO_IP = 23
    BAD_IP = 24
    PRIVATE_IP = 25
    FORGOTTEN = 26
    NO_DEVICE_ID = 27

    # Decided last, once the whole day is read: another request of the device opted out.
    OPT_OUT_DEVICE = 28


# The refusals. Consent that cannot be read counts as one; silence does not.
OPT_OUTS = tuple(outcome for outcome in Outcome if outcome.name.startswith(("OPT_OUT_", "UNREADABLE_")))
