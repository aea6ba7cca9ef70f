//! What one check has found.

const BROKEN: &str = "broken";

pub struct Finding {
    pub status: &'static str,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Finding {
    pub fn fine(detail: impl ToString) -> Self {
        Self { status: "ok", detail: detail.to_string(), remedy: None }
    }

    /// Headrace works, but more slowly or within narrower limits.
    pub fn warning(cause: impl ToString, remedy: impl ToString) -> Self {
        Self { status: "warning", detail: cause.to_string(), remedy: Some(remedy.to_string()) }
    }

    pub fn broken(cause: impl ToString, remedy: impl ToString) -> Self {
        Self { status: BROKEN, ..Self::warning(cause, remedy) }
    }

    pub fn is_broken(&self) -> bool {
        self.status == BROKEN
    }
}
