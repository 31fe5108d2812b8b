package sengi.client;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FileUtil;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.ipc.ProtocolSignature;
import org.apache.hadoop.mapreduce.Cluster;
import org.apache.hadoop.mapreduce.ClusterMetrics;
import org.apache.hadoop.mapreduce.Counters;
import org.apache.hadoop.mapreduce.JobID;
import org.apache.hadoop.mapreduce.JobPriority;
import org.apache.hadoop.mapreduce.JobStatus;
import org.apache.hadoop.mapreduce.QueueAclsInfo;
import org.apache.hadoop.mapreduce.QueueInfo;
import org.apache.hadoop.mapreduce.QueueState;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.TaskCompletionEvent;
import org.apache.hadoop.mapreduce.TaskReport;
import org.apache.hadoop.mapreduce.TaskTrackerInfo;
import org.apache.hadoop.mapreduce.TaskType;
import org.apache.hadoop.mapreduce.protocol.ClientProtocol;
import org.apache.hadoop.mapreduce.security.token.delegation.DelegationTokenIdentifier;
import org.apache.hadoop.mapreduce.v2.LogParams;
import org.apache.hadoop.security.Credentials;
import org.apache.hadoop.security.authorize.AccessControlList;
import org.apache.hadoop.security.token.Token;
import sengi.CounterNames;
import sengi.Message;

/** What Hadoop's {@code Job} and {@code JobClient} ask of a cluster, passed on to the helper. */
final class JobProtocol implements ClientProtocol {
  private static final long TRACKER_EXPIRY_MS = 60_000;

  /** Hadoop stages a job on the local disk, and the helper takes it from there. */
  private static File stagingRoot;

  private final Helper helper;
  private final Configuration conf;
  private final Attempts attempts;

  JobProtocol(Helper helper, Configuration conf) {
    this.helper = helper;
    this.conf = conf;
    this.attempts = new Attempts(helper);
  }

  private static synchronized File stagingRoot() throws IOException {
    if (stagingRoot == null) {
      File root = Files.createTempDirectory("sengi-jobs-").toFile();
      Runtime.getRuntime().addShutdownHook(new Thread(() -> FileUtil.fullyDelete(root)));
      stagingRoot = root;
    }
    return stagingRoot;
  }

  @Override
  public String getStagingAreaDir() throws IOException {
    // Hadoop refuses an existing folder if the account is not the job's user.
    return new File(stagingRoot(), UUID.randomUUID().toString()).toURI().toString();
  }

  @Override
  public String getSystemDir() throws IOException {
    return stagingRoot().toURI().toString();
  }

  @Override
  public JobID getNewJobID() throws IOException {
    return JobID.forName(helper.ask(new Message("new-job")).text("job"));
  }

  @Override
  public JobStatus submitJob(JobID job, String folder, Credentials credentials)
      throws IOException, InterruptedException {
    Path staged = new Path(folder);
    try {
      helper.ask(new Submission(job, staged, conf.getClassLoader()).describe(credentials));
    } finally {
      FileSystem.getLocal(conf).delete(staged.getParent(), true);
    }
    return getJobStatus(job);
  }

  /** Null for a job that the cluster does not know. */
  @Override
  public JobStatus getJobStatus(JobID job) throws IOException {
    Message status = helper.ask(new Message("status").with("job", job));
    return status.verb().equals("unknown") ? null : new Status(status);
  }

  @Override
  public JobStatus[] getAllJobs() throws IOException {
    List<JobStatus> jobs = new ArrayList<>();
    for (Message status : helper.ask(new Message("jobs")).messages("status")) {
      jobs.add(new Status(status));
    }
    return jobs.toArray(new JobStatus[0]);
  }

  @Override
  public Counters getJobCounters(JobID job) throws IOException {
    return CounterNames.from(helper.ask(new Message("counters").with("job", job)));
  }

  @Override
  public void killJob(JobID job) throws IOException {
    helper.ask(new Message("kill").with("job", job));
  }

  @Override
  public void setJobPriority(JobID job, String priority) throws IOException {
    helper.ask(new Message("set-priority").with("job", job).with("priority", priority));
  }

  @Override
  public boolean killTask(TaskAttemptID attempt, boolean shouldFail) throws IOException {
    helper.ask(new Message("kill-attempt").with("attempt", attempt).with("fails", shouldFail));
    return true;
  }

  @Override
  public TaskReport[] getTaskReports(JobID job, TaskType type) throws IOException {
    return attempts.reports(job, type);
  }

  @Override
  public TaskCompletionEvent[] getTaskCompletionEvents(JobID job, int first, int limit)
      throws IOException {
    return attempts.events(job, first, limit);
  }

  @Override
  public String[] getTaskDiagnostics(TaskAttemptID attempt) throws IOException {
    return attempts.diagnostics(attempt);
  }

  @Override
  public ClusterMetrics getClusterMetrics() throws IOException {
    List<Message> trackers = trackers();
    int mapSlots = 0;
    int reduceSlots = 0;
    for (Message tracker : trackers) {
      mapSlots += (int) tracker.number("map-slots");
      reduceSlots += (int) tracker.number("reduce-slots");
    }
    // Programs size their jobs by the capacity. How much of it is in use is not told.
    return new ClusterMetrics(0, 0, 0, 0, 0, 0, mapSlots, reduceSlots, 0, trackers.size(), 0, 0);
  }

  @Override
  public TaskTrackerInfo[] getActiveTrackers() throws IOException {
    List<TaskTrackerInfo> active = new ArrayList<>();
    for (Message tracker : trackers()) {
      active.add(new TaskTrackerInfo(tracker.text("name")));
    }
    return active.toArray(new TaskTrackerInfo[0]);
  }

  private List<Message> trackers() throws IOException {
    return helper.ask(new Message("trackers")).messages("tracker");
  }

  @Override
  public TaskTrackerInfo[] getBlacklistedTrackers() {
    return new TaskTrackerInfo[0];
  }

  @Override
  public Cluster.JobTrackerStatus getJobTrackerStatus() {
    return Cluster.JobTrackerStatus.RUNNING;
  }

  @Override
  public long getTaskTrackerExpiryInterval() {
    return TRACKER_EXPIRY_MS;
  }

  @Override
  public String getFilesystemName() {
    return FileSystem.getDefaultUri(conf).toString();
  }

  @Override
  public AccessControlList getQueueAdmins(String queue) {
    return new AccessControlList("*");
  }

  @Override
  public QueueInfo getQueue(String name) throws IOException {
    QueueInfo[] queues = getQueues();
    for (QueueInfo queue : queues) {
      if (queue.getQueueName().equals(name)) {
        return queue;
      }
    }
    // With no queues set, every name stands for the one that there is.
    return queues.length == 1 ? queues[0] : null;
  }

  @Override
  public QueueInfo[] getQueues() throws IOException {
    JobStatus[] allJobs = getAllJobs();
    List<QueueInfo> queues = new ArrayList<>();
    for (Message queue : helper.ask(new Message("queues")).messages("queue")) {
      List<String> members = queue.all("job");
      List<JobStatus> jobs = new ArrayList<>();
      for (JobStatus job : allJobs) {
        if (members.contains(job.getJobID().toString())) {
          jobs.add(job);
        }
      }
      JobStatus[] statuses = jobs.toArray(new JobStatus[0]);
      queues.add(new QueueInfo(queue.text("name"), "", QueueState.RUNNING, statuses));
    }
    return queues.toArray(new QueueInfo[0]);
  }

  @Override
  public QueueInfo[] getRootQueues() throws IOException {
    return getQueues();
  }

  @Override
  public QueueInfo[] getChildQueues(String queue) {
    return new QueueInfo[0];
  }

  @Override
  public QueueAclsInfo[] getQueueAclsForCurrentUser() {
    return new QueueAclsInfo[0];
  }

  @Override
  public String getJobHistoryDir() throws IOException {
    throw new IOException("sengi writes no history files; see `sengi job status --json`");
  }

  @Override
  public LogParams getLogFileParams(JobID job, TaskAttemptID attempt) throws IOException {
    throw new IOException("sengi's logs stay on their nodes; see `sengi job logs " + job + "`");
  }

  /** There is none, as on a Hadoop without Kerberos. */
  @Override
  public Token<DelegationTokenIdentifier> getDelegationToken(Text renewer) {
    return null;
  }

  @Override
  public long renewDelegationToken(Token<DelegationTokenIdentifier> token) throws IOException {
    throw new IOException("sengi's JobTracker has issued no delegation token");
  }

  @Override
  public void cancelDelegationToken(Token<DelegationTokenIdentifier> token) throws IOException {
    throw new IOException("sengi's JobTracker has issued no delegation token");
  }

  @Override
  public long getProtocolVersion(String protocol, long clientVersion) {
    return ClientProtocol.versionID;
  }

  @Override
  public ProtocolSignature getProtocolSignature(String protocol, long clientVersion, int methods)
      throws IOException {
    return ProtocolSignature.getProtocolSignature(this, protocol, clientVersion, methods);
  }

  /** Only a subclass can set the times and the cause of a failure. */
  private static final class Status extends JobStatus {
    Status(Message status) {
      super(
          JobID.forName(status.text("job")),
          status.text("state").equals("PREP") ? 0 : 1,
          Float.parseFloat(status.text("map-progress")),
          Float.parseFloat(status.text("reduce-progress")),
          status.text("finish-ms") == null ? 0 : 1,
          State.valueOf(status.text("state")),
          JobPriority.valueOf(status.text("priority")),
          status.text("user"),
          status.text("name"),
          status.text("job-file"),
          status.text("page"));
      setStartTime(status.number("start-ms"));
      if (status.text("finish-ms") != null) {
        setFinishTime(status.number("finish-ms"));
      }
      if (status.text("failure") != null) {
        setFailureInfo(status.text("failure"));
      }
    }
  }
}
