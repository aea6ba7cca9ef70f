//! `headrace replay`, from its arguments to its report.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use headrace_observe::output::{print, to_ascii};
use headrace_protocol::{Result, ensure, error};

use crate::arguments::{Arguments, WINDOW_MAX};
use crate::plan::{Assignment, Plan};
use crate::play::Load;
use crate::plot;
use crate::read::Trace;
use crate::report::Setup;
use crate::run::{Run, Runner};
use crate::sweep::Sweep;
use crate::text::warn;

const SWEEP_FIRST_WINDOW: Duration = Duration::from_secs(10);
/// For a trace that is shorter, such as one of a single request.
const OWN_WINDOW_MIN: Duration = Duration::from_secs(1);

pub async fn replay(arguments: Arguments) -> Result<()> {
    if arguments.sweep {
        check_picture(&arguments.sweep_output)?;
    }
    let setup = prepare(arguments)?;
    let (arguments, load) = (&setup.arguments, first_load(&setup)?);
    let mut runner = Runner::new(Arc::clone(&setup.plan), arguments.address.clone(), arguments.memory)?;
    if !arguments.sweep {
        let run = runner.run(load).await?;
        print(&if arguments.json { to_ascii(&setup.run_as_json(&run)) } else { setup.run_as_text(&run) })?;
        return verdict(&run);
    }
    let (sweep, picture) =
        (Sweep::run(&mut runner, load, arguments.sweep_steps.into()).await?, &arguments.sweep_output);
    let drawn = plot::draw(&sweep, &setup.title()).and_then(|svg| Ok(fs::write(picture, svg)?));
    print(&if arguments.json { to_ascii(&setup.sweep_as_json(&sweep)) } else { setup.sweep_as_text(&sweep) })?;
    drawn.map_err(|cause| error!(Unavailable, "cannot write {picture:?}: {cause}"))?;
    sweep.0.iter().try_for_each(verdict)
}

/// Before the sweep, so that a slip costs no time.
fn check_picture(picture: &Path) -> Result<()> {
    let is_svg = picture.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, InvalidInput, "the picture is an SVG, so {picture:?} must end in .svg");
    let has_folder = std::path::absolute(picture)?.parent().is_some_and(Path::is_dir);
    ensure!(has_folder, InvalidInput, "cannot write {picture:?}: its folder does not exist");
    Ok(())
}

fn prepare(arguments: Arguments) -> Result<Setup> {
    let trace = Trace::read(&arguments.files)?;
    let (format, torn_records, missing_records) = match &trace {
        Trace::Recorded(recording) => ("Headrace", recording.torn, recording.missing()),
        Trace::Serving { format, .. } => (*format, 0, 0),
    };
    let plan = Plan::new(trace, Assignment { workers: arguments.workers, seed: arguments.seed })?;
    for (count, what) in [
        (torn_records, "records that break off and are left out"),
        (missing_records, "records that are missing"),
        (plan.filled_in, "puts added for rows that the trace reads but does not write"),
    ] {
        if count > 0 {
            warn(format_args!("{what}: {count}"));
        }
    }
    if plan.requests() > 1 && plan.length().is_zero() {
        warn("all requests have the same time, so they are issued at once, whatever the duration and offered rate say");
    }
    Ok(Setup { arguments, format, torn_records, missing_records, plan: Arc::new(plan) })
}

fn first_load(Setup { arguments, plan, .. }: &Setup) -> Result<Load> {
    let &Arguments { duration, sweep, per_worker_clock, copies, scale_sizes, .. } = arguments;
    let window = duration.unwrap_or(if sweep { SWEEP_FIRST_WINDOW } else { plan.length().max(OWN_WINDOW_MIN) });
    ensure!(window <= WINDOW_MAX, InvalidInput, "the trace spans more than 10 years; give a --duration");
    Ok(Load { window, is_per_worker: per_worker_clock, copies, size_scale: scale_sizes })
}

/// Falling behind is a finding, and not a failure.
fn verdict(run: &Run) -> Result<()> {
    ensure!(!run.has_failed(), Unavailable, "{}", run.reasons()[0]);
    Ok(())
}
