/** Dense and row-major. An element of a narrow float is its bits, and one of under 8 bits takes a byte. */
export interface Tensor<Data, Shape extends readonly number[] = readonly number[]> {
  data: Data;
  shape: Shape;
}

export interface Port {
  readonly name: string;
  /** Such as "float32". */
  readonly dtype: string;
  /** A size that is not fixed is its name, or "". A sequence has no shape. */
  readonly shape: readonly (number | string)[] | null;
  readonly isOptional: boolean;
}

/** Every failure is an Error that says why, after which the model is still usable. */
export interface PlainModel {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** How many threads share a run, with the caller's. */
  readonly threads: number;
  /** Returns when the outputs are complete. They are copies, which later runs leave alone. */
  run(inputs: Inputs): Outputs;
  /** Stops the workers, and lets go of the memory. */
  dispose(): void;
}

export interface States {
  readonly states: readonly StateInput[];
  /** As `run`, but the model supplies the inputs that are states, and keeps those outputs. */
  step(inputs: Omit<Inputs, StateInput>): Omit<Outputs, StateOutput>;
  /** Makes every state as it was at first: empty if it grows, and otherwise zeros. */
  resetStates(): void;
  getState<Name extends StateInput>(name: Name): StateValues[Name];
  setState<Name extends StateInput>(name: Name, value: Inputs[Name]): void;
}

export type TokenIds = readonly (number | bigint)[] | Int32Array | Uint32Array | BigInt64Array;

export interface GenerationOptions {
  /** 64 by default. */
  maxNewTokens?: number;
  /** Ids that end the text. The one that does is not given. */
  stop?: TokenIds;
  /** Ids that are never chosen. */
  suppress?: TokenIds;
  /** 0, the default, takes the likeliest token. Otherwise the logits are divided by it, and a token is drawn. */
  temperature?: number;
  /** Draws from only this many of the likeliest. */
  topK?: number;
  /** Of those, draws from the fewest whose probabilities add up to this. */
  topP?: number;
  /** Makes the draws the same at each call. */
  seed?: number | bigint;
  /** Those that generation cannot make, such as an encoder's result. */
  inputs?: Partial<Omit<Inputs, StateInput>>;
  /** Keeps what the last text computed, as far as the prompt starts so. */
  reuseCache?: boolean;
}

export interface Generation {
  /** The ids of the tokens that follow the prompt. Each is computed when it is asked for. */
  generate(prompt: TokenIds, options?: GenerationOptions): IterableIterator<number>;
}

export interface LoadOptions {
  /** By default the CPUs, up to 8. A page that is not cross-origin isolated gets one, whatever this says. */
  threads?: number;
}

/** A URL, a path in node, a Response, or the file's bytes. */
export type Source = string | { readonly href: string } | { readonly ok: boolean } | ArrayBuffer | ArrayBufferView;

/** By default, loads the .wasm file beside this module. */
export function load(source?: Source | Promise<Source>, options?: LoadOptions): Promise<Model>;
