//! Prometheus's text format. Its Rust libraries write a bucket's bound as `le="1"`, which is another series than
//! TransferQueue's `le="1.0"`.

use std::fmt::{Display, Write};

#[derive(Default)]
pub struct Page(pub String);

/// As they stand between a sample's braces.
#[derive(Default)]
pub struct Labels(String);

/// Writes metrics that have a series for each subject.
pub struct Metrics<'a, T> {
    text: &'a mut String,
    subjects: Vec<(Labels, T)>,
}

impl Labels {
    pub fn and(&self, name: &str, value: impl Display) -> Self {
        let escaped = value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        Self(format!("{}{}{name}=\"{escaped}\"", self.0, if self.0.is_empty() { "" } else { "," }))
    }
}

pub fn label(name: &str, value: impl Display) -> Labels {
    Labels::default().and(name, value)
}

impl Page {
    pub fn about<T>(&mut self, subjects: impl IntoIterator<Item = (Labels, T)>) -> Metrics<'_, T> {
        Metrics { text: &mut self.0, subjects: subjects.into_iter().collect() }
    }
}

impl<T: Copy> Metrics<'_, T> {
    pub fn gauge<V: Display>(&mut self, name: &str, help: &str, read: impl Fn(T) -> V) {
        self.family(name, "gauge", help, |text, labels, it| sample(text, name, labels, read(it)));
    }

    pub fn counter<V: Display>(&mut self, name: &str, help: &str, read: impl Fn(T) -> V) {
        self.family(name, "counter", help, |text, labels, it| sample(text, name, labels, read(it)));
    }

    /// `read` gives each bound with the count up to it, then the whole count, and the sum.
    pub fn histogram(&mut self, name: &str, help: &str, read: impl Fn(T) -> (Vec<(f64, u64)>, u64, f64)) {
        self.family(name, "histogram", help, |text, labels, it| {
            let (buckets, count, sum) = read(it);
            let buckets = buckets.into_iter().map(|(bound, count)| (format!("{bound:?}"), count));
            for (bound, count) in buckets.chain([("+Inf".into(), count)]) {
                sample(text, &format!("{name}_bucket"), &labels.and("le", bound), count);
            }
            sample(text, &format!("{name}_count"), labels, count);
            sample(text, &format!("{name}_sum"), labels, sum);
        });
    }

    fn family(&mut self, name: &str, kind: &str, help: &str, write: impl Fn(&mut String, &Labels, T)) {
        _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        self.subjects.iter().for_each(|(labels, it)| write(self.text, labels, *it));
    }
}

fn sample(text: &mut String, name: &str, Labels(labels): &Labels, value: impl Display) {
    _ = if labels.is_empty() { writeln!(text, "{name} {value}") } else { writeln!(text, "{name}{{{labels}}} {value}") };
}
