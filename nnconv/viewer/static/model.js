// A graph from the server, linked up. Its items are the inputs, the layers and the outputs.

export class Model {
  constructor(graph) {
    this.tensors = graph.tensors.map((tensor) => ({ ...tensor, producer: null, readers: [] }));
    this.items = [];
    for (const layer of graph.layers) this.#add(layer);
    for (const { name, tensor } of graph.outputs) {
      const { producer, readers } = this.tensors[tensor];
      const place = producer ? `${producer.id} ${producer.outputs.indexOf(this.tensors[tensor])}` : name;
      const id = `output ${place} ${readers.filter(({ port }) => port).length}`;
      this.#add({ id, name, kind: 'Output', port: 'output', inputs: [tensor], outputs: [], attributes: [], fused: [] });
    }
    this.layers = this.items.filter(({ port }) => !port);
  }

  #add(layer) {
    const [inputs, outputs] = [layer.inputs, layer.outputs].map((numbers) => numbers.map((number) => this.tensors[number]));
    const item = { ...layer, inputs, outputs, weights: inputs.filter(({ isWeight }) => isWeight) };
    for (const tensor of outputs) tensor.producer = item;
    for (const tensor of new Set(inputs)) tensor.readers.push(item);
    this.items.push(item);
  }

  /** What an item of an earlier model has become. */
  find({ id, name, port }) {
    const alike = this.items.filter((item) => item.port === port);
    return alike.find((item) => item.id === id) ?? alike.find((item) => item.name === name) ?? null;
  }

  /** The item that computes a layer of the source. */
  named(name) {
    return this.items.find((item) => sourceNames(item).includes(name)) ?? null;
  }
}

export const sourceNames = (item) => (item.port === 'output' ? [] : [item.name, ...item.fused]);
export const producersOf = (item) => item.inputs.map(({ producer }) => producer).filter(Boolean);
export const readersOf = (item) => item.outputs.flatMap(({ readers }) => readers);
