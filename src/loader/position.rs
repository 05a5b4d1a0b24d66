//! How far a pass has come, in a form that another process can go on from.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tensql_core::{Result, bail, fault};

use super::schedule::{Cuts, Rules, Runs, Share};

/// What decides a shuffle.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Seed {
    /// The same in all the workers of a rank.
    pub value: u64,
    /// Whether the user chose it, so that all ranks have it too.
    pub is_chosen: bool,
}

/// A place in a pass, after a batch. It prints and parses as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub(super) epoch: u64,
    pub(super) seed: Option<Seed>,
    /// The options that decide which samples there are, and their order.
    pub(super) settings: String,
    /// `None` where nothing had to count them.
    pub(super) samples: Option<usize>,
    /// Only a rank that has a seed of its own tells its number.
    pub(super) rank: Option<usize>,
    pub(super) is_repeatable: bool,
    /// The positions that were left when these rules began to apply, unless that was all of them.
    pub(super) left: Option<Runs>,
    pub(super) rules: Rules,
    /// The batches that each rank has had since, and then how many more this one of its workers has handed out.
    pub(super) steps: usize,
    pub(super) worker: Share,
    pub(super) own_steps: usize,
}

impl Position {
    /// The epoch of its pass.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The rank's batch that the worker hands out next.
    pub(super) fn next_step(&self) -> usize {
        self.steps.saturating_add(self.worker.index).saturating_add(self.own_steps.saturating_mul(self.worker.count))
    }

    /// The fewest batches that its rank must have.
    pub(super) fn steps_taken(&self) -> usize {
        if self.own_steps == 0 { self.steps } else { self.next_step() - self.worker.count + 1 }
    }

    pub(super) fn advance(&mut self) {
        *if self.worker == Share::ALL { &mut self.steps } else { &mut self.own_steps } += 1;
    }

    /// This start of a pass of `count` positions, moved on to where another had come. `ends` are the order's own cuts.
    pub(super) fn resumed(self, saved: &Self, count: usize, ends: Option<&[usize]>) -> Result<Self> {
        let is_same_worker = saved.worker == self.worker && saved.rules == self.rules;
        match (saved.samples, self.samples) {
            _ if !saved.is_repeatable || !self.is_repeatable => {
                bail!(
                    "the pass cannot be resumed, because its rows depend on random() or on a cluster's order; store them first with COPY"
                )
            }
            _ if saved.settings != self.settings => {
                bail!("the state is of batches with {}, and these have {}", saved.settings, self.settings)
            }
            (Some(then), Some(now)) if then != now => bail!("the state is of {then} samples, and now there are {now}"),
            _ if saved.rank != self.rank || saved.rank.is_some() && saved.rules.ranks != self.rules.ranks => {
                bail!(
                    "without a seed, each rank has an order of its own, and must load its own state; give all one seed"
                )
            }
            _ if saved.worker != Share::ALL && !is_same_worker => {
                bail!(
                    "the state is that of one of {} workers, and needs as many, with the size {} and {} ranks; one that was saved without workers has no such limits",
                    saved.worker.count,
                    saved.rules.size,
                    saved.rules.ranks
                )
            }
            _ if saved.rules.size == 0
                || !(1..=1 << 24).contains(&saved.rules.ranks)
                || saved.left.as_ref().is_some_and(|left| !left.are_within(count)) =>
            {
                bail!("the state is damaged")
            }
            _ => {}
        }
        if saved.rules == self.rules {
            return Ok(Self { left: saved.left.clone(), steps: saved.steps, own_steps: saved.own_steps, ..self });
        }
        let (left, rules) = (saved.left.clone().unwrap_or(Runs::all(count)), saved.shared_rules());
        let cuts = Cuts::new(&left, ends);
        if saved.rank.is_none() && saved.steps > cuts.schedule(0, rules)?.len() {
            bail!("the state is damaged: it is past the end of the pass");
        }
        let taken = (0..rules.ranks).map(|rank| Ok(cuts.schedule(rank, rules)?.of(0..saved.steps)));
        Ok(Self { left: Some(left.without(taken.collect::<Result<Vec<_>>>()?.into_iter())), ..self })
    }

    /// A rank with a seed of its own shares its samples with no other.
    pub(super) fn shared_rules(&self) -> Rules {
        Rules { ranks: if self.rank.is_some() { 1 } else { self.rules.ranks }, ..self.rules }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Position {
    type Err = tensql_core::Error;

    fn from_str(text: &str) -> Result<Self> {
        serde_json::from_str(text).map_err(|error| fault!("this is no state of tensql's batches: {error}"))
    }
}
