//! What one check has found.

const BROKEN: &str = "broken";

pub struct Finding {
    pub status: &'static str,
    pub detail: String,
    pub remedy: Option<String>,
    /// A line for each thing that the detail counts.
    pub items: Vec<String>,
}

impl Finding {
    pub fn fine(detail: impl ToString) -> Self {
        Self { status: "ok", detail: detail.to_string(), remedy: None, items: Vec::new() }
    }

    /// Headrace works, but more slowly or within narrower limits.
    pub fn warning(cause: impl ToString, remedy: impl ToString) -> Self {
        Self { status: "warning", remedy: Some(remedy.to_string()), ..Self::fine(cause) }
    }

    pub fn broken(cause: impl ToString, remedy: impl ToString) -> Self {
        Self { status: BROKEN, ..Self::warning(cause, remedy) }
    }

    pub fn with(self, items: impl IntoIterator<Item = String>) -> Self {
        Self { items: items.into_iter().collect(), ..self }
    }

    pub fn is_broken(&self) -> bool {
        self.status == BROKEN
    }
}
