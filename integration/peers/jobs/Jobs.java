import java.io.*;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.*;
import org.apache.hadoop.conf.*;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*;
import org.apache.hadoop.mapreduce.lib.input.*;
import org.apache.hadoop.mapreduce.lib.jobcontrol.*;
import org.apache.hadoop.mapreduce.lib.map.*;
import org.apache.hadoop.mapreduce.lib.output.*;
import org.apache.hadoop.mapreduce.lib.reduce.*;
import org.apache.hadoop.util.*;

/** Usage: Jobs [OPTIONS] NAME,... IN OUT. Runs each job into OUT/NAME, and prints what it has counted. */
public class Jobs extends Configured implements Tool {
  enum Seen { LINES, FIRST_LINES }

  /** Emits each word with its line's length. A static field counts the lines. */
  public static class Lengths extends Mapper<Object, Text, Text, IntWritable> {
    static long lines;

    @Override
    protected void map(Object key, Text line, Context out) throws IOException, InterruptedException {
      out.getCounter(Seen.LINES).increment(1);
      out.getCounter(Seen.FIRST_LINES).increment(lines++ == 0 ? 1 : 0);
      for (String word : line.toString().split("\\s+")) {
        out.write(new Text(word), new IntWritable(line.getLength()));
      }
    }
  }

  /** Its result shows how often it has been applied. */
  public static class SumAndOne extends Reducer<Text, IntWritable, Text, IntWritable> {
    @Override
    protected void reduce(Text key, Iterable<IntWritable> values, Context out) throws IOException, InterruptedException {
      int sum = 1;
      for (IntWritable value : values) sum += value.get();
      out.write(key, new IntWritable(sum));
    }
  }

  /** As many combiners do, it relies on being the only one that runs in its task. */
  public static class AloneSum extends IntSumReducer<Text> {
    static final java.util.concurrent.atomic.AtomicInteger running = new java.util.concurrent.atomic.AtomicInteger();

    @Override
    public void run(Context context) throws IOException, InterruptedException {
      if (running.incrementAndGet() > 1) throw new IOException("two combiners run at once");
      super.run(context);
      running.decrementAndGet();
    }
  }

  public static class ByInitial extends Reducer<Text, IntWritable, Text, IntWritable> {
    MultipleOutputs<Text, IntWritable> outputs;

    @Override
    protected void setup(Context context) { outputs = new MultipleOutputs<>(context); }

    @Override
    protected void reduce(Text word, Iterable<IntWritable> values, Context out) throws IOException, InterruptedException {
      outputs.write(word, new IntWritable(1), "length=" + word.getLength() % 3 + "/words");
      if (word.getLength() > 6) outputs.write("long", word, NullWritable.get());
    }

    @Override
    protected void cleanup(Context context) throws IOException, InterruptedException { outputs.close(); }
  }

  /** Emits what it finds in the distributed cache, by each way of reaching that. */
  public static class Cached extends Mapper<Object, Text, Text, IntWritable> {
    @Override
    public void run(Context out) throws IOException, InterruptedException {
      List<String> found = new ArrayList<>(Files.readAllLines(Paths.get("renamed")));
      found.addAll(Files.readAllLines(Paths.get("unpacked/inner.txt")));
      for (java.net.URI uri : out.getCacheFiles()) {
        Path path = new Path(uri.getScheme(), uri.getAuthority(), uri.getPath());
        if (path.getName().endsWith(".txt")) {
          found.add(path.getName() + " of " + path.getFileSystem(out.getConfiguration()).getFileStatus(path).getLen());
        }
      }
      found.add(Library.greeting());
      found.add("files on " + FileSystem.get(new Configuration()).getUri().getScheme());
      for (int number = 0; number < 150; number++) out.getCounter("many", "n" + number).increment(1);
      found.add(new String(out.getCredentials().getSecretKey(new Text("secret")), "UTF-8"));
      for (String text : found) out.write(new Text(text), new IntWritable(1));
    }
  }

  /** Does what the setting `trouble` says, in the first attempt of the first map or in every attempt. */
  public static class Troubled extends Lengths {
    @Override
    protected void setup(Context context) throws IOException, InterruptedException {
      Configuration conf = context.getConfiguration();
      TaskAttemptID id = context.getTaskAttemptID();
      boolean isFirst = id.getId() == 0 && id.getTaskID().getId() == 0;
      if (conf.getBoolean("verbose", false)) System.out.println("stdout of " + id + " in Java " + System.getProperty("java.specification.version"));
      switch (conf.get("trouble")) {
        case "throw": throw new IllegalStateException("a sour record");
        case "exit": if (isFirst) System.exit(0); break;
        case "lag": if (isFirst) waitFor(conf.get("gate"), context); break;
        case "gate": waitFor(conf.get("gate"), context); break;
        default: throw new IOException("no such trouble");
      }
    }
  }

  public static class GatedSum extends IntSumReducer<Text> {
    @Override
    protected void cleanup(Context context) throws InterruptedException {
      waitFor(context.getConfiguration().get("reduce.gate", "/"), context);
    }
  }

  /** Leaves a file beside the gate to say that it waits. */
  static void waitFor(String gate, Progressable progress) throws InterruptedException {
    while (!new File(gate).exists()) {
      new File(gate + ".reached").mkdir();
      progress.progress();
      Thread.sleep(20);
    }
  }

  Job job(String name, Path in, Path out) throws IOException {
    Job job = Job.getInstance(getConf(), name);
    job.setJarByClass(Jobs.class);
    job.setMapperClass(Lengths.class);
    job.setReducerClass(IntSumReducer.class);
    job.setOutputKeyClass(Text.class);
    job.setOutputValueClass(IntWritable.class);
    job.setNumReduceTasks(getConf().getInt("reducers", 2));
    FileInputFormat.addInputPath(job, in);
    FileOutputFormat.setOutputPath(job, out);
    return job;
  }

  boolean run(String name, Path in, Path out) throws Exception {
    Job job = job(name, in, out);
    Configuration conf = job.getConfiguration();
    switch (name) {
      case "plain": break;
      case "old-api": return OldApi.run(getConf(), in, out);
      case "job-control": return runInOrder(job, out);
      case "map-only": job.setNumReduceTasks(0); break;
      case "combine-once": job.setCombinerClass(SumAndOne.class); break;
      case "combine-spilled":
        job.setCombinerClass(AloneSum.class);
        conf.setInt("mapreduce.task.io.sort.mb", 1);
        conf.setInt("mapreduce.task.io.sort.factor", 2);
        conf.setBoolean("mapreduce.map.output.compress", true);
        FileInputFormat.setMinInputSplitSize(job, 1 << 20);
        break;
      case "secondary-sort": SecondarySort.configure(job); break;
      case "formats": Formats.configure(job); break;
      case "committer": Ledger.configure(job); break;
      case "multiple-outputs":
        job.setReducerClass(ByInitial.class);
        LazyOutputFormat.setOutputFormatClass(job, TextOutputFormat.class);
        MultipleOutputs.addNamedOutput(job, "long", TextOutputFormat.class, Text.class, NullWritable.class);
        break;
      case "cache":
        job.setMapperClass(Cached.class);
        conf.setInt("mapreduce.job.counters.max", 500);
        job.getCredentials().addSecretKey(new Text("secret"), "sesame".getBytes("UTF-8"));
        break;
      case "troubled":
        job.setMapperClass(Troubled.class);
        job.setReducerClass(GatedSum.class);
        if (conf.getBoolean("ledger", false)) Ledger.configure(job);
        break;
      case "killed": return kill(job);
      case "queues":
        for (QueueInfo queue : new Cluster(conf).getQueues()) System.out.println(queue.getQueueName());
        return true;
      default: throw new IllegalArgumentException(name);
    }
    if (!job.waitForCompletion(getConf().getBoolean("verbose", false))) return false;
    Counters counters = job.getCounters();
    for (Enum<?> key : new Enum<?>[] {Seen.LINES, TaskCounter.MAP_INPUT_RECORDS, TaskCounter.MAP_OUTPUT_RECORDS,
        TaskCounter.MAP_OUTPUT_BYTES, TaskCounter.REDUCE_INPUT_GROUPS, TaskCounter.REDUCE_OUTPUT_RECORDS}) {
      System.out.println(name + " " + key + " " + counters.findCounter(key).getValue());
    }
    if (name.equals("combine-once")) {
      for (TaskCounter key : EnumSet.of(TaskCounter.COMBINE_INPUT_RECORDS, TaskCounter.COMBINE_OUTPUT_RECORDS)) {
        System.out.println(name + " " + key + " " + counters.findCounter(key).getValue());
      }
    }
    return true;
  }

  /** The second job counts the words of the first one's output, which is in SequenceFiles. */
  boolean runInOrder(Job first, Path out) throws Exception {
    Path between = new Path(out.getParent(), "between");
    FileOutputFormat.setOutputPath(first, between);
    first.setOutputFormatClass(SequenceFileOutputFormat.class);
    Job second = job("second", between, out);
    second.setInputFormatClass(SequenceFileAsTextInputFormat.class);
    second.setMapperClass(TokenCounterMapper.class);
    ControlledJob earlier = new ControlledJob(first, null);
    JobControl control = new JobControl("both");
    control.addJob(earlier);
    control.addJob(new ControlledJob(second, new ArrayList<>(Arrays.asList(earlier))));
    Thread thread = new Thread(control);
    thread.setDaemon(true);
    thread.start();
    while (!control.allFinished()) Thread.sleep(20);
    return between.getFileSystem(getConf()).delete(between, true) && control.getFailedJobList().isEmpty();
  }

  boolean kill(Job job) throws Exception {
    job.setMapperClass(Troubled.class);
    if (getConf().getBoolean("ledger", false)) Ledger.configure(job);
    job.submit();
    while (!new File(getConf().get("gate") + ".reached").exists()) Thread.sleep(20);
    job.killJob();
    boolean hasSucceeded = job.waitForCompletion(false);
    System.out.println(job.getJobState());
    return !hasSucceeded;
  }

  @Override
  public int run(String[] arguments) throws Exception {
    for (String name : arguments[0].split(",")) {
      if (!run(name, new Path(arguments[1]), new Path(arguments[2], name))) return 1;
    }
    return 0;
  }

  public static void main(String[] arguments) throws Exception {
    System.exit(ToolRunner.run(new Jobs(), arguments));
  }
}
