"""Says why a server's certificate was refused, and what to do about it."""

import ssl

# OpenSSL's X509_V_ERR codes.
_UNKNOWN_AUTHORITY = {2, 18, 19, 20, 21}
_OUT_OF_DATE = {9, 10}
_OTHER_NAME = {62, 64}
_NOT_STRICTLY_FORMED = range(78, 95)


def tls_failure(error: BaseException | None, option: str) -> str | None:
    """Returns a message with cause and remedy if a refused certificate caused `error`, or None.

    `option` is the name of the setting for a CA's certificate, which the remedy mentions.
    """
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    if error.verify_code in _NOT_STRICTLY_FORMED:
        remedy = (
            "From 3.13 on, Python holds certificates to RFC 5280. Have them issued again: the CA's "
            "with keyUsage=keyCertSign and basicConstraints=critical,CA:TRUE, and all with key "
            f"identifiers. Until then, give the server's own certificate as {option}."
        )
    elif error.verify_code in _UNKNOWN_AUTHORITY:
        remedy = f"Give the certificate of the CA that issued it as {option}."
    elif error.verify_code in _OTHER_NAME:
        remedy = "Call the server by a name that its certificate lists."
    elif error.verify_code in _OUT_OF_DATE:
        remedy = "Renew it, or set this computer's clock."
    else:
        remedy = f"Check that certificate, and {option}."
    return f"The server's certificate is refused: {error.verify_message.rstrip('.')}. {remedy}"
