from hotpate.accounting.cost import Cost


class Charges(list):
    """An account that grants and lists every charge. It is much quicker than a ledger."""

    def charge(self, cost, leaving_room_for=None):
        self.append(cost)

    def spent(self):
        return sum(self, Cost())
