// Writes table.json and table.LICENSE from a pinned release of genai-prices. To refresh the prices,
// change the version and its digest, which `npm view @pydantic/genai-prices dist.integrity` prints.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const name = "@pydantic/genai-prices";
const version = "0.1.13";
const integrity = "sha512-kKzGgPFJmKK/muihOFYDtuS8PXYliRFFYWDfzwDFy7bOgyZUnEnDXpBZpo4eT2aM8bz3bXvO50F8AhFSKvMxlw==";

const ruleKeys = { equals: "is", starts_with: "starts", ends_with: "ends", contains: "has", regex: "regex", and: "all" };
const rateKeys = {
  input_mtok: "input",
  output_mtok: "output",
  cache_read_mtok: "cache_read",
  cache_write_mtok: "cache_write",
  output_reasoning_mtok: "reasoning",
  requests_kcount: "requests",
};

// rule flattens a tree of conditions into lists of alternatives.
function rule(match, flat = {}) {
  const [[kind, value]] = Object.entries(match);
  if (kind === "or") {
    value.forEach((alternative) => rule(alternative, flat));
    return flat;
  }
  if (!ruleKeys[kind]) throw new Error(`unknown kind of match: ${kind}`);
  const item = kind === "and" ? value.map((part) => rule(part)) : kind === "regex" ? value : value.toLowerCase();
  (flat[ruleKeys[kind]] ??= []).push(item);
  return flat;
}

function when(constraint) {
  const seconds = (time) => Date.parse(`1970-01-02T${time}`) / 1000 % 86400;
  switch (constraint?.type) {
    case undefined:
      return {};
    case "start_date":
      return { since: `${constraint.start_date}T00:00:00Z` };
    case "time_of_date":
      return { daily: [seconds(constraint.start_time), seconds(constraint.end_time)] };
  }
  throw new Error(`unknown constraint: ${constraint.type}`);
}

function tariff(id, { constraint, prices }) {
  // The source leaves the prices out both where a model is free and where they are unknown.
  if (Object.keys(prices).length === 0 && id.endsWith(":free")) prices = { input_mtok: 0, output_mtok: 0 };
  const result = when(constraint);
  for (const [from, to] of Object.entries(rateKeys)) {
    const price = prices[from];
    if (price === undefined) continue;
    const tiers = [...(price.tiers ?? [])].sort((a, b) => a.start - b.start);
    result[to] = [price.base ?? price, ...tiers.flatMap((tier) => [tier.start, tier.price])];
  }
  return result;
}

function seller(provider) {
  const head = JSON.stringify({
    id: provider.id,
    called: provider.provider_match && rule(provider.provider_match),
    makes: provider.model_match && rule(provider.model_match),
    resells: provider.fallback_model_providers,
  });
  const models = provider.models.map(({ id, match, prices }) =>
    JSON.stringify({ ...rule(match), usd: (Array.isArray(prices) ? prices : [{ prices }]).map((entry) => tariff(id, entry)) }));
  return `${head.slice(0, -1)},"models":[\n${models.join(",\n")}\n]}`;
}

const scratch = mkdtempSync(join(tmpdir(), "prices-"));
try {
  const quiet = ["--ignore-scripts", "--prefer-offline", "--no-audit", "--no-fund", "--loglevel=error"];
  execFileSync("npm", ["install", "--prefix", scratch, ...quiet, `${name}@${version}`], { stdio: ["ignore", "ignore", "inherit"] });
  const installed = JSON.parse(readFileSync(join(scratch, "node_modules", ".package-lock.json"), "utf8")).packages;
  if (!Object.values(installed).some((entry) => entry.integrity === integrity)) throw new Error(`${name}@${version} has another digest`);

  const root = join(scratch, "node_modules", name);
  const { waitForUpdate } = await import(pathToFileURL(join(root, "dist", "index.js")));
  const sellers = (await waitForUpdate()).map(seller);
  writeFileSync("table.json", `{"generated_from":"${name} ${version}","sellers":[\n${sellers.join(",\n")}\n]}\n`);
  copyFileSync(join(root, "LICENSE"), "table.LICENSE");
} finally {
  rmSync(scratch, { recursive: true });
}
