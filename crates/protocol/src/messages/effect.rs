//! Which requests are changes. Client and controller must agree on that, or a lost reply is mishandled.

use super::{RequestBody, SamplerKind};

/// What is left of a request once its connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It only reads, or what it holds ends with the connection.
    Passing,
    /// Its reply is kept, and it can be carried out from another connection if it never arrived.
    Change,
    /// Its reply is kept, but only its own connection can have it carried out.
    BoundChange,
}

impl RequestBody {
    /// There is no catch-all, so that a new request has to be given its place.
    pub fn effect(&self) -> Effect {
        use RequestBody::*;
        let change_if = |changes| if changes { Effect::Change } else { Effect::Passing };
        match self {
            Publish(_) | Clear(_) | Drop(_) | Acknowledge(_) | Seal(_) | SetLifetime(_) => Effect::Change,
            Retag(_) | Reset(_) | Create(_) | Blame(_) => Effect::Change,
            ListSetAside(request) => change_if(request.retry),
            ListLost(request) => change_if(request.clear),
            Configure(request) => change_if(request.sampler.is_none_or(|it| it.kind() != SamplerKind::Hosted)),
            Fetch(_) | Commit(_) => Effect::BoundChange,

            Directory(_) | Resolve(_) | List(_) | Summarize(_) | ListGroups(_) | Follow(_) | Inspect(_) => {
                Effect::Passing
            }
            Describe(_) | Survey(_) | Watch(_) | AwaitRoom(_) | Crowded(_) | CheckResumed(_) => Effect::Passing,
            Take(_) | Govern(_) | Consult(_) | Verdict(_) => Effect::Passing,
            Cut(_) | TurnPage(_) | BeginLoad(_) | Stage(_) => Effect::Passing,
            Hello(_) | Proof(_) | Ping(_) | Release(_) | Identify(_) | Heard(_) | Retry(_) | Join(_) => Effect::Passing,
            Reserve(_) | Pin(_) | Write(_) | Read(_) | Measure(_) | Introduce(_) | Filled(_) => Effect::Passing,
        }
    }

    /// Whether it leaves a mark that outlasts its connection.
    pub fn is_change(&self) -> bool {
        self.effect() != Effect::Passing
    }
}
