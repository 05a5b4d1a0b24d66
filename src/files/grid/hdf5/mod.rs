//! HDF5, and NetCDF-4, which names its dimensions with HDF5's scales. `hdf5-reader` reads the file's structure.

mod datasets;
mod index;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use hdf5_reader::error::Error as Failure;
use hdf5_reader::reference::read_object_references;
use hdf5_reader::storage::{BlockCacheStorage, DynStorage, RangeRequestStorage, Storage, StorageBuffer};
use hdf5_reader::{Dataset, FilterRegistry, Hdf5File, OpenOptions};
use tensql_core::kernels::packed::unshuffled;
use tensql_core::{Error, Result, fault};

use super::characters::join_characters;
use super::codecs::{Codec, unlzf};
use super::{Group, MOST_CHUNK_BYTES, Variable};
use crate::files::File;

/// How NetCDF marks a dimension that has no variable, and a variable that only shares a dimension's name.
const NO_VARIABLE: &str = "This is a netCDF dimension but not a netCDF variable";
const NO_COORDINATE: &str = "_nc4_non_coord_";

fn failed(error: Failure) -> Error {
    fault!("{error}")
}

fn passed_on(error: Error) -> Failure {
    Failure::Other(error.to_string())
}

/// A file, and blocks of it that are kept for small reads from a server.
struct Source(File, Option<BlockCacheStorage>);

impl Storage for Source {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_range(&self, start: u64, len: usize) -> hdf5_reader::error::Result<StorageBuffer> {
        const SMALL: usize = 8 << 10;
        match &self.1 {
            Some(blocks) if len <= SMALL => blocks.read_range(start, len),
            _ => StorageBuffer::from_shared_owner(Arc::new(self.0.read(start, len).map_err(passed_on)?), 0, len),
        }
    }
}

pub(super) fn storage(file: &File) -> DynStorage {
    let own = file.clone();
    let plain = RangeRequestStorage::new(file.len() as u64, move |start, len| {
        Ok(own.read(start, len).map_err(passed_on)?.into())
    });
    Arc::new(Source(file.clone(), (!file.is_near()).then(|| BlockCacheStorage::new(Arc::new(plain), 32 << 10, 256))))
}

/// The library's own, a faster shuffle, and the usual plugins.
fn filters() -> FilterRegistry {
    let mut filters = FilterRegistry::new();
    filters.register(
        2,
        Box::new(|filter, bytes, width| {
            Ok(unshuffled(filter.client_data.first().map_or(width, |&own| own as usize), bytes))
        }),
    );
    filters.register(32000, Box::new(|_, bytes, _| unlzf(bytes, MOST_CHUNK_BYTES).map_err(passed_on)));
    for (number, codec) in [(307, Codec::Bzip2), (32001, Codec::Blosc(().into(), 1)), (32015, Codec::Zstd)] {
        filters.register(number, Box::new(move |_, bytes, _| codec.decode(bytes, MOST_CHUNK_BYTES).map_err(passed_on)));
    }
    filters
}

fn text(dataset: &Dataset, attribute: &str) -> Option<String> {
    dataset.attribute(attribute).ok()?.read_string().ok()
}

fn is_scale(dataset: &Dataset) -> bool {
    text(dataset, "CLASS").is_some_and(|class| class == "DIMENSION_SCALE") && dataset.ndim() > 0
}

fn leaf(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// The datasets and groups directly in a group. One dataset that cannot be opened leaves the others readable.
fn contents(
    group: &hdf5_reader::group::Group,
) -> Result<(Vec<hdf5_reader::group::Group>, Vec<Dataset>, Vec<Variable>)> {
    if let Ok((groups, datasets)) = group.members() {
        return Ok((groups, datasets, Vec::new()));
    }
    let ((groups, names), mut datasets, mut others) = (group.member_names().map_err(failed)?, Vec::new(), Vec::new());
    for name in names {
        match group.dataset(&name) {
            Ok(dataset) => datasets.push(dataset),
            Err(error) => others.push(Variable::unreadable(name, failed(error))),
        }
    }
    Ok((groups.iter().filter_map(|name| group.group(name).ok()).collect(), datasets, others))
}

/// The scales that a group can use: its own, and those above it.
struct Scales<'a> {
    by_address: HashMap<u64, &'a Dataset>,
    offset_size: u8,
}

impl<'a> Scales<'a> {
    /// For each axis, the last scale that is attached to it.
    fn of(&self, dataset: &'a Dataset) -> Result<Vec<Option<&'a Dataset>>> {
        let mut scales = vec![None; dataset.ndim()];
        if is_scale(dataset) {
            let ids = |dataset: &Dataset, name| {
                dataset.attribute(name).and_then(|ids| ids.read_1d::<i32>()).unwrap_or_default()
            };
            for (scale, id) in scales.iter_mut().zip(ids(dataset, "_Netcdf4Coordinates")).skip(1) {
                *scale = self.by_address.values().copied().find(|scale| ids(scale, "_Netcdf4Dimid") == [id]);
            }
            scales[0] = Some(dataset);
        } else if let Ok(list) = dataset.attribute("DIMENSION_LIST") {
            let entries = list.raw_data.chunks_exact(dataset.vlen_reference_size());
            for (scale, entry) in scales.iter_mut().zip(entries).filter(|(_, entry)| entry[..4] != [0; 4]) {
                let addresses = dataset.resolve_vlen_reference_bytes(entry, self.offset_size.into()).map_err(failed)?;
                let last = read_object_references(&addresses, self.offset_size).map_err(failed)?.pop();
                *scale = last.and_then(|address| self.by_address.get(&address).copied());
            }
        }
        Ok(scales)
    }
}

fn is_unlimited(dataset: &Dataset, axis: usize) -> bool {
    dataset.max_dims().is_some_and(|most| most.get(axis) == Some(&u64::MAX))
}

fn read_group(file: &Arc<Hdf5File>, path: &str) -> Result<Option<(Group, Vec<hdf5_reader::group::Group>)>> {
    let (mut group, mut above) = (file.root_group().map_err(failed)?, Vec::new());
    let (mut groups, mut datasets, mut unreadable) = contents(&group)?;
    for name in path.split_terminator('/') {
        let Some(inner) = groups.into_iter().find(|inner| leaf(inner.name()) == name) else { return Ok(None) };
        above.extend(datasets.into_iter().filter(is_scale));
        group = inner;
        (groups, datasets, unreadable) = contents(&group)?;
    }
    let by_address =
        datasets.iter().filter(|own| is_scale(own)).chain(&above).map(|scale| (scale.address(), scale)).collect();
    let scales = Scales { by_address, offset_size: group.offset_size() };
    let all: Vec<_> = datasets.iter().chain(&above).map(|dataset| (dataset, scales.of(dataset))).collect();
    // In NetCDF, an unlimited dimension is as long as its longest variable, and the others end in their fill.
    let (mut longest, mut unlimited) = (HashMap::<u64, u64>::new(), Vec::new());
    for (dataset, scales) in &all {
        for (axis, scale) in scales.iter().flatten().enumerate().filter_map(|(axis, scale)| Some((axis, (*scale)?))) {
            if is_unlimited(dataset, axis) {
                let size = longest.entry(scale.address()).or_default();
                *size = dataset.shape()[axis].max(*size);
                unlimited.push(leaf(scale.name()).to_owned());
            }
        }
    }
    let variable = |(dataset, scales): &(&Dataset, Result<Vec<Option<&Dataset>>>)| {
        let name = leaf(dataset.name()).trim_start_matches(NO_COORDINATE).to_owned();
        let scales = match scales {
            _ if text(dataset, "NAME").is_some_and(|name| name.starts_with(NO_VARIABLE)) => return None,
            Ok(scales) => scales,
            Err(error) => return Some((Variable::unreadable(name, error.clone()), false)),
        };
        let labels =
            dataset.attribute("DIMENSION_LABELS").ok().and_then(|labels| datasets::texts(&labels)).unwrap_or_default();
        let dim = |axis: usize| scales[axis].map(|scale| leaf(scale.name())).or(labels.get(axis).map(String::as_str));
        let dims = (0..scales.len()).map(|axis| dim(axis).filter(|name| !name.is_empty()).map(str::to_owned)).collect();
        let padded =
            |axis: usize| longest.get(&scales[axis]?.address()).filter(|_| is_unlimited(dataset, axis)).copied();
        let shape: Vec<_> = (0..scales.len()).map(|axis| padded(axis).unwrap_or(dataset.shape()[axis])).collect();
        Some(datasets::variable(name, dims, file, dataset, &shape))
    };
    let (own, inherited) = all.split_at(datasets.len());
    let mut variables = join_characters(own.iter().filter_map(variable).collect());
    variables.extend(unreadable);
    let used: HashSet<_> =
        own.iter().flat_map(|(_, scales)| scales.iter().flatten().flatten()).map(|scale| scale.address()).collect();
    let inherited = join_characters(
        inherited.iter().filter(|(scale, _)| used.contains(&scale.address())).filter_map(variable).collect(),
    );
    let attributes = datasets::attributes(&group.attributes().unwrap_or_default()).0;
    Ok(Some((Group { variables, inherited, unlimited, attributes, groups: Vec::new() }, groups)))
}

/// What gives the group at a path. Links to other files are not followed.
pub(super) fn members(file: File) -> Result<impl Fn(&str) -> Result<Option<Group>>> {
    let options = OpenOptions::default().with_chunk_cache_bytes(0).with_chunk_cache_slots(1);
    let options = options
        .with_filter_registry(filters())
        .with_max_chunk_bytes(MOST_CHUNK_BYTES)
        .with_max_read_bytes(MOST_CHUNK_BYTES);
    let file =
        Hdf5File::from_storage_with_options(storage(&file), options).map(Arc::new).map_err(|error| match error {
            Failure::InvalidMagic => fault!("this is not in the NetCDF or HDF5 format"),
            other => failed(other).context("the file is damaged or cut short"),
        })?;
    // A link may lead back up.
    let seen = Mutex::new(HashSet::from([file.root_group().map_err(failed)?.address()]));
    Ok(move |path: &str| {
        let Some((mut group, inner)) = read_group(&file, path)? else { return Ok(None) };
        let mut seen = seen.lock().unwrap_or_else(PoisonError::into_inner);
        group.groups = inner
            .iter()
            .filter(|inner| seen.insert(inner.address()))
            .map(|inner| leaf(inner.name()).to_owned())
            .collect();
        Ok(Some(group))
    })
}
