//! The settings that a sweep tries.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use headrace_disk::Settings;
use headrace_protocol::{Result, ensure, error, size};
use serde_json::{Map, Value, json};

const POINTS_MAX: usize = 10_000;
const FILE_BYTES_MAX: u64 = 1 << 20;

/// Every combination of the default values, or of those that the file gives in their place.
pub fn load(path: Option<&Path>) -> Result<Vec<Settings>> {
    let Some(path) = path else { return combine(Map::new()) };
    let read = || -> Result<Vec<Settings>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, InvalidInput, "it has over {}", size::display(FILE_BYTES_MAX));
        // Follows a byte-order mark.
        let axes = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0);
        combine(axes.map_err(|cause| error!(InvalidInput, "expected a JSON object of lists: {cause}"))?)
    };
    read().map_err(|error| error.context(format_args!("{path:?}")))
}

fn combine(mut axes: Map<String, Value>) -> Result<Vec<Settings>> {
    let defaults = [
        ("block_size", json!(["1M", "8M"])),
        ("queue_depth", json!([32, 128])),
        ("io_parallel", json!([1, 2, 4, 8])),
        ("single_submit", json!([false, true])),
        ("sequential_requests", json!([false, true])),
    ];
    for (name, values) in defaults {
        axes.entry(name).or_insert(values);
    }
    let mut points = vec![Settings::default()];
    for (name, values) in &axes {
        let values = values.as_array().filter(|values| !values.is_empty());
        let values = values.ok_or_else(|| error!(InvalidInput, "{name:?} must be a list of one value or more"))?;
        ensure!(points.len() * values.len() <= POINTS_MAX, InvalidInput, "there are over {POINTS_MAX} combinations");
        let crossed = points.iter().flat_map(|&point| values.iter().map(move |value| with(point, name, value)));
        points = crossed.collect::<Result<_>>()?;
    }
    Ok(points)
}

fn with(mut settings: Settings, name: &str, value: &Value) -> Result<Settings> {
    let wrong = |expected| error!(InvalidInput, "the values of {name:?} must be {expected}");
    let number = || match value {
        Value::String(text) => size::parse(text),
        _ => value.as_u64().ok_or_else(|| wrong("whole numbers or sizes")),
    };
    let switch = || value.as_bool().ok_or_else(|| wrong("true or false"));
    match name {
        "block_size" => settings.block_bytes = number()? as usize,
        "queue_depth" => settings.queue_depth = number()? as usize,
        "io_parallel" => settings.threads = number()? as usize,
        "single_submit" => settings.single_submit = switch()?,
        "sequential_requests" => settings.overlap = !switch()?,
        _ => {
            let known = "block_size, queue_depth, io_parallel, single_submit and sequential_requests";
            return Err(error!(InvalidInput, "cannot sweep {name:?}; the settings are {known}"));
        }
    }
    settings.check().map_err(|cause| error!(InvalidInput, "{cause}"))?;
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_grid_has_64_different_points() {
        let points = load(None).unwrap();
        assert_eq!(points.len(), 64);
        assert!(points.iter().enumerate().all(|(index, point)| !points[..index].contains(point)));
    }

    #[test]
    fn a_byte_order_mark_is_followed() {
        let text = "\u{feff}{\"block_size\": [\"128K\"]}";
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            std::fs::write(file.path(), bytes).unwrap();
            let points = load(Some(file.path())).unwrap();
            assert_eq!((points.len(), points[0].block_bytes), (32, 128 << 10));
        }
    }

    #[test]
    fn a_given_list_replaces_only_its_own_default() {
        let Value::Object(axes) = json!({"block_size": ["128K"], "sequential_requests": [true]}) else { panic!() };
        let points = combine(axes).unwrap();
        assert_eq!(points.len(), 16);
        assert!(points.iter().all(|point| point.block_bytes == 128 << 10 && !point.overlap));
    }
}
