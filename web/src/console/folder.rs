//! A folder's entries, searched and sorted, a page at a time.
//!
//! A page is named by the entry that it comes `after` or `before`, or as the `last`. The NameNode only goes
//! forwards, so the latter two are the first page in the opposite order, turned round.

use maud::{Markup, html};
use sengi_base::Result;
use sengi_base::text::{self, byte_size};
use sengi_dfs::join;
use sengi_proto::fs::browse_request::{Order, Place};
use sengi_proto::fs::{BrowseReply, BrowseRequest, Entry};

use super::layout::{self, Pages};
use super::links::{self, Link};
use super::visit::Visit;
use crate::parameters::{Parameters, invalid};

#[derive(Clone, Copy)]
struct Sorting {
    order: Order,
    is_descending: bool,
}

impl Sorting {
    fn of(parameters: &Parameters) -> Result<Self> {
        let name = parameters.text("sort").unwrap_or("name");
        Ok(Self {
            order: Order::from_str_name(&name.to_uppercase())
                .ok_or_else(|| invalid("sort", name))?,
            is_descending: parameters.flag("descending")?.unwrap_or(false),
        })
    }

    /// A click on the column that it is sorted by turns it round. Others start with the largest or newest.
    fn head(self, title: &str, class: &str, order: Order, unsorted: &Link) -> Markup {
        let now = (self.order == order).then_some(self.is_descending);
        let next = now.map_or(order != Order::Name, |is_descending| !is_descending);
        let link = unsorted
            .with("sort", order.as_str_name().to_lowercase())
            .with("descending", next);
        layout::sorting_head(title, class, link, now)
    }

    fn beside(self, link: &Link, side: &str, entry: Option<&Entry>) -> Link {
        let Some(entry) = entry else {
            return link.clone();
        };
        let value = match self.order {
            Order::Name => 0,
            Order::Size => entry.length,
            Order::Time => entry.modified_ms,
        };
        link.with(side, &entry.name).with("value", value)
    }
}

fn browse(visit: &Visit, path: &str, sorting: Sorting) -> Result<BrowseReply> {
    let parameters = &visit.parameters;
    let is_backwards = parameters.text("before").is_some() || parameters.text("last").is_some();
    let value = parameters.number("value")?.unwrap_or(0);
    let neighbour = parameters.text("before").or(parameters.text("after"));
    let mut page = visit.cluster.namenode().call(BrowseRequest {
        path: path.to_owned(),
        part_of_name: parameters.text("find").unwrap_or_default().to_owned(),
        order: sorting.order.into(),
        is_descending: sorting.is_descending != is_backwards,
        after: neighbour.map(|name| Place {
            value,
            name: name.to_owned(),
        }),
    })?;
    if is_backwards {
        page.entries.reverse();
        page.passed = page
            .total
            .saturating_sub(page.passed + page.entries.len() as u64);
    }
    Ok(page)
}

fn row(folder: &str, entry: &Entry) -> Markup {
    let slash = if entry.is_directory { "/" } else { "" };
    html! {
        tr {
            td {
                a href=(links::file(&join(folder, &entry.name))) { (layout::name(&format!("{}{slash}", entry.name))) }
                @if entry.is_snapshottable() { " " span.tag { "snapshots" } }
                @if entry.has_acl() { " " span.tag { "ACL" } }
                @if entry.is_directory && entry.name == sengi_dfs::TRASH { " " span.tag { "trash" } }
            }
            td.number { @if !entry.is_directory { (byte_size(entry.length)) } }
            td.number { @if !entry.is_directory { (entry.replication) } }
            td { code { (text::mode_letters(entry.is_directory, entry.mode)) } }
            td { (layout::name(&format!("{}:{}", entry.owner, entry.group))) }
            td.quiet { (layout::time(entry.modified_ms)) }
        }
    }
}

pub fn draw(visit: &Visit, path: &str) -> Result<Markup> {
    let parameters = &visit.parameters;
    let sorting = Sorting::of(parameters)?;
    let page = browse(visit, path, sorting)?;
    let unsorted = links::file(path).keeping(parameters, &["find"]);
    let first = unsorted.keeping(parameters, &["sort", "descending"]);
    let pages = Pages {
        passed: page.passed,
        shown: page.entries.len() as u64,
        total: page.total,
    };
    let steps = pages.draw([
        first.clone(),
        sorting.beside(&first, "before", page.entries.first()),
        sorting.beside(&first, "after", page.entries.last()),
        first.with("last", true),
    ]);
    let table = html! {
        table {
            tr {
                (sorting.head("Name", "", Order::Name, &unsorted))
                (sorting.head("Size", "number", Order::Size, &unsorted))
                th.number { "Replicas" } th { "Mode" } th { "Owner" }
                (sorting.head("Changed", "", Order::Time, &unsorted))
            }
            @for entry in &page.entries { (row(path, entry)) }
        }
    };
    Ok(html! {
        form.filters action="/files" {
            input type="hidden" name="path" value=(path);
            @for kept in ["sort", "descending"] {
                @if let Some(value) = parameters.text(kept) { input type="hidden" name=(kept) value=(value); }
            }
            label { "Name contains " input type="search" name="find" value=[parameters.text("find")]; }
            button { "Find" }
        }
        (steps)
        @if page.total > 0 {
            (layout::wide("Entries", table))
        } @else if parameters.text("find").is_some() {
            p.quiet { "No name here contains that." }
        } @else {
            p.quiet { "This folder is empty." }
        }
        (steps)
    })
}
