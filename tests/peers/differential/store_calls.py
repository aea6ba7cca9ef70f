"""Random calls of the key API and the client API, on partitions of their own."""

import contextlib

import transfer_queue as tq
from peers.differential import differences
from peers.differential.columns import FIELDS, ROW_MAKERS, make_batch, make_tag

TASKS = ["reward", "update"]


class StoreCalls:
    def __init__(self, name, random, transcript):
        self.random, self.call, self.name_row = random, transcript.call, transcript.name_row
        self.client = tq.get_client()
        self.partitions = [f"{name}/a", f"{name}/b"]
        self.fields = random.sample(FIELDS, 3)
        self.partition = self.partitions[0]

    def play(self, steps):
        writes = [self.put_row, self.put_keys, self.put_keys, self.append, self.insert, self.extend, self.retag]
        reads = [self.get_keys, self.get_keys, self.list_keys, self.fetch, self.fetch, self.survey, self.map_to_keys]
        others = [self.clear_keys, self.clear_rows, self.reset, self.reshape, self.misuse, self.create_keys]
        for _ in range(steps):
            self.partition = self.random.choices(self.partitions, [3, 1])[0]
            self.random.choice([*writes * 2, *reads * 2, *others, *others, self.clear_partition])()
        for partition in self.partitions:
            self.partition = partition
            self.clear_partition()

    def some(self, items, most=4):
        return self.random.sample(items, self.random.randint(1, min(most, len(items))))

    def any_keys(self):
        return self.some([f"key{number}" for number in range(6)], most=differences.new_rows_max(self.partition))

    def new_batch(self):
        return self.batch(self.random.randint(1, differences.new_rows_max(self.partition)))

    def known_keys(self):
        """Or else keys that are all unknown."""
        return self.some(list(tq.kv_list(self.partition).get(self.partition, ["unknown"])) or ["unknown"])

    def wanted_fields(self):
        return self.some(self.fields, most=2) + ["unwritten"] * (self.random.random() < 0.1)

    def batch(self, size):
        return make_batch(self.random, self.some(self.fields), size)

    def tags(self, size):
        return [make_tag(self.random) for _ in range(size)]

    def all_rows(self, fields):
        """In the order of their ids, since none is promised."""
        meta = self.client.get_meta(fields, 1, self.partition, mode="force_fetch")
        return meta.select_samples(sorted(range(len(meta)), key=meta.global_indexes.__getitem__))

    def some_rows(self):
        """A fresh handle on rows that have a field, or `None`."""
        with contextlib.suppress(RuntimeError):
            meta = self.all_rows(self.some(self.fields, most=1))
            if ready := [position for position, status in enumerate(meta.production_status) if status]:
                return meta.select_samples(self.some(ready)) if meta.field_names else None
        return None

    def put_row(self):
        fields = {field: ROW_MAKERS[field](self.random) for field in self.some(self.fields)}
        fields, tag = self.random.choice([(fields, None), (None, {}), (fields, make_tag(self.random))])
        self.call(tq.kv_put, self.any_keys()[0], self.partition, fields, tag)

    def put_keys(self):
        keys = self.any_keys()
        fields, tags = self.batch(len(keys)), self.tags(len(keys))
        fields, tags = self.random.choice([(fields, None), (None, tags), (fields, tags), (fields, tags)])
        meta = self.call(tq.kv_batch_put, keys, self.partition, fields, tags)
        self.call(tq.kv_batch_get_by_meta, meta, self.random.choice([None, self.wanted_fields()]))

    def create_keys(self):
        self.call(self.client.kv_retrieve_meta, self.any_keys(), self.partition, create=True)

    def append(self):
        meta = self.call(self.client.put, self.new_batch(), partition_id=self.partition)
        self.call(self.client.get_data, meta)

    def insert(self):
        data = self.new_batch()
        meta = self.call(self.client.get_meta, list(data.keys()), len(data), self.partition, mode="insert")
        if self.random.random() < 0.7:
            self.call(self.client.put, data, meta)
        else:
            differences.write_after_insert(self.append)

    def extend(self):
        if meta := self.some_rows():
            meta.update_custom_meta(self.tags(len(meta)))
            self.call(self.client.get_data, self.call(self.client.put, self.batch(len(meta)), meta))

    def retag(self):
        if meta := self.some_rows():
            meta.custom_meta = self.tags(len(meta))
            self.call(self.client.set_custom_meta, meta)

    def get_keys(self):
        keys = self.known_keys()
        keys = self.random.choice([keys, keys, keys[0], keys + keys[:1]])
        selection = self.random.choice([None, self.wanted_fields(), self.fields[0]])
        self.call(tq.kv_batch_get, keys, self.partition, selection)

    def list_keys(self):
        self.call(tq.kv_list, self.partition, shown=lambda found: [[name, *found[name].items()] for name in found])
        self.call(self.client.get_partition_list, shown=lambda names: [it for it in names if it in self.partitions])

    def fetch(self):
        fields, size, task = self.wanted_fields(), self.random.randint(1, 3), self.random.choice(TASKS)
        self.call(self.client.get_data, self.call(self.client.get_meta, fields, size, self.partition, task_name=task))

    def survey(self):
        def by_row(status):
            ids, marks = status
            return status if ids is None else ([self.name_row(self.partition, it) for it in ids.tolist()], marks)

        fields, task = self.wanted_fields(), self.random.choice(TASKS)
        self.call(self.all_rows, fields)
        self.call(self.client.get_production_status, fields, self.partition, shown=by_row)
        self.call(self.client.check_production_status, fields, self.partition)
        self.call(self.client.get_consumption_status, task, self.partition, shown=by_row)
        self.call(self.client.check_consumption_status, task, self.partition)

    def map_to_keys(self):
        def kv_retrieve_keys(meta):
            return self.client.kv_retrieve_keys(meta.global_indexes, self.partition)

        if "unknown" not in (keys := self.known_keys()):
            self.call(self.client.get_data, self.call(self.client.kv_retrieve_meta, keys, self.partition))
        if meta := self.some_rows():
            self.call(kv_retrieve_keys, meta)

    def reset(self):
        self.call(self.client.reset_consumption, self.partition, self.random.choice([None, *TASKS]))

    def reshape(self):
        if meta := self.some_rows():
            parts = self.call(meta.chunk, self.random.randint(1, 3))
            joined = self.call(tq.BatchMeta.concat, parts[::-1])
            joined.reorder(self.random.sample(range(len(joined)), len(joined)))
            self.call(self.client.get_data, self.call(joined.union, joined.select_fields([])))
            self.call(self.client.get_data, self.call(joined.__getitem__, slice(None, None, -2)))

    def clear_keys(self):
        with differences.without_id_reuse(self.partition):
            self.call(tq.kv_clear, self.any_keys(), self.partition)

    def clear_rows(self):
        if meta := self.some_rows():
            with differences.without_id_reuse(self.partition):
                self.call(self.client.clear_samples, meta)

    def clear_partition(self):
        with differences.without_id_reuse(self.partition) as id_count:
            if differences.can_clear_partition(id_count):
                self.call(self.client.clear_partition, self.partition)

    def misuse(self):
        client, partition, data = self.client, self.partition, self.batch(2)
        calls = [
            (tq.kv_put, "key0", partition),
            (tq.kv_batch_put, ["key0"], partition),
            (tq.kv_batch_put, ["key0"], partition, data),
            (tq.kv_batch_put, ["key0"], partition, {"text": ["a"]}),
            (tq.kv_batch_put, [], partition, None, []),
            (tq.kv_batch_get, [], partition),
            (tq.kv_batch_get, ("key0",), partition),
            (tq.kv_batch_get, [1], partition),
            (tq.kv_batch_get, ["key0"], "unknown"),
            (tq.kv_batch_get_by_meta, tq.KVBatchMeta(["key0"], [{}])),
            (tq.kv_clear, [], partition),
            (tq.kv_clear, ["key0"], "unknown"),
            (tq.kv_list, "unknown"),
            (client.put, data),
            (client.put, data, tq.BatchMeta.empty()),
            (client.get_meta, self.fields, 1, partition, "peek", "update"),
            (client.get_meta, self.fields, 1, partition),
            (client.get_meta, self.fields, 0, partition, "fetch", "update"),
            (client.get_meta, self.fields, 1, "unknown", "force_fetch"),
            (client.get_meta, self.fields, 1, "unknown", "fetch", "update"),
            (client.get_production_status, [], partition),
            (client.check_production_status, [], partition),
            (client.kv_retrieve_meta, ["unknown"], "unknown"),
            (client.kv_retrieve_keys, [], partition),
            (client.kv_retrieve_keys, ["key0"], partition),
            (client.kv_retrieve_keys, 0, "unknown"),
            (client.clear_samples, tq.BatchMeta.empty()),
            (client.set_custom_meta, tq.BatchMeta.empty()),
            (client.clear_partition, "unknown"),
            (client.reset_consumption, "unknown"),
        ]
        for call in self.random.sample(calls, 3):
            self.call(*call)
