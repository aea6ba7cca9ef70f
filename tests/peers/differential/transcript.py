"""Makes calls, and notes what came of them."""

from peers.differential import differences
from peers.differential.outcomes import Entry, plain, raised


class Transcript:
    def __init__(self):
        self.entries = []
        self._row_ids = {}

    def name_row(self, partition, index):
        """The original reuses ids, so a row is named by its rank among the ids of its partition."""
        if index not in self._row_ids.get(partition, ()):
            self._row_ids[partition] = sorted(differences.ids_of(partition))
        return self._row_ids[partition].index(index)

    def call(self, function, *arguments, shown=lambda result: result, **options):
        """Gives the result, or `None` after an error. What is noted is `shown(result)`."""
        text = repr(plain([*arguments, options], self.name_row)[1])
        try:
            result = function(*arguments, **options)
        except Exception as error:
            result, outcome = None, raised(error)
        else:
            if "clear" in function.__name__:
                self._row_ids.clear()
            outcome = plain(shown(result), self.name_row)
        self.entries.append(Entry(function.__name__, text, outcome))
        return result
