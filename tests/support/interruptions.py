def before(monkeypatch, owner, name, action, turn=1):
    """Have something done just before a call of a function."""
    step, calls = getattr(owner, name), []

    def interrupted(*arguments):
        calls.append(name)
        if len(calls) == turn:
            action()
        return step(*arguments)

    monkeypatch.setattr(owner, name, interrupted)
